/* Device memory for the test programs in other languages. */
#include <level_zero/ze_api.h>
#include <stdlib.h>

static ze_context_handle_t context;
static ze_device_handle_t device;
static ze_command_list_handle_t list;

static void check(ze_result_t result) {
  if (result != ZE_RESULT_SUCCESS) abort();
}

static void start(void) {
  ze_driver_handle_t driver = NULL;
  uint32_t one = 1;
  const ze_context_desc_t on_context = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
  const ze_command_queue_desc_t on_queue = {.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                            .mode = ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS};
  check(zeInit(ZE_INIT_FLAG_GPU_ONLY));
  check(zeDriverGet(&one, &driver));
  check(zeDeviceGet(driver, &one, &device));
  check(zeContextCreate(driver, &on_context, &context));
  check(zeCommandListCreateImmediate(context, device, &on_queue, &list));
}

void* device_allocate(size_t size) {
  const ze_device_mem_alloc_desc_t on_memory = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
  void* memory = NULL;
  if (list == NULL) start();
  check(zeMemAllocDevice(context, &on_memory, size, 0, device, &memory));
  return memory;
}

void device_copy(void* to, const void* from, size_t size) {
  check(zeCommandListAppendMemoryCopy(list, to, from, size, NULL, 0, NULL));
}
