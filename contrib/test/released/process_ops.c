/* Calls every entry of fi_xe_verbs_process_ops as a program built for release 0.1.0 would. It runs
 * on the simulated driver.
 *
 * usage: process_ops table              calls every entry but launch
 *        process_ops launch SPIR-V      launches the kernel of fill.cl
 *        process_ops pinned             checks what kind of host memory allocate gives
 *        process_ops counters NAME...   reads each counter
 */
#include <level_zero/ze_api.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_xe_verbs.h>
#include <string.h>

#include "expect.h"

/* A copy of kSize is too large to be done through a CPU mapping, so it is asynchronous. */
enum { kWords = 16384, kSize = kWords * sizeof(uint32_t) };

static const struct fi_xe_verbs_process_ops* ops;

static void await(struct fi_xe_verbs_work* work) {
  int result = 0;
  while (work != NULL && (result = ops->test(work)) == -FI_EAGAIN) continue;
  EXPECT(result == 0);
}

static void copy(void* to, const void* from) {
  struct fi_xe_verbs_work* work = NULL;
  EXPECT(ops->copy(to, from, kSize, &work) == 0);
  await(work);
}

/* A null device gives host memory. */
static void* allocate(struct fi_xe_verbs_device* device) {
  void* address = NULL;
  EXPECT(ops->allocate(device, kSize, &address) == 0);
  return address;
}

static void fill(uint32_t* words, uint32_t first) {
  for (uint32_t i = 0; i < kWords; ++i) words[i] = first + i;
}

/* Whether memory of any kind holds what `fill` would have written. */
static int is_filled(const void* address, uint32_t first) {
  static uint32_t expected[kWords], found[kWords];
  fill(expected, first);
  memset(found, 0, kSize);
  copy(found, address);
  return memcmp(found, expected, kSize) == 0;
}

static struct fi_xe_verbs_pointer classify(const void* address) {
  struct fi_xe_verbs_pointer pointer;
  memset(&pointer, 0xff, sizeof pointer);
  EXPECT(ops->classify(address, &pointer) == 0);
  return pointer;
}

static void test_accounting(void) {
  uint64_t before = 0;
  uint64_t after = 0;
  EXPECT(ops->read_counter("staged_bytes", &before) == 0);
  EXPECT(ops->admit_staging(100, "a reason of the application's") == 0);
  EXPECT(ops->read_counter("staged_bytes", &after) == 0 && after == before + 100);
  EXPECT(ops->read_counter("no_such_counter", &after) == -FI_ENOENT);
  EXPECT(strstr(ops->last_error(), "no_such_counter") != NULL);
  EXPECT(ops->endpoint_count() == 0);
  const uint64_t node = ops->node_id();
  EXPECT(node != 0 && node == ops->node_id());
}

/* The application's own Level Zero objects must be recognized, and each kind keep its number. */
static void test_devices(void) {
  uint32_t one = 1;
  ze_driver_handle_t driver = NULL;
  ze_device_handle_t handle = NULL;
  ze_context_handle_t context = NULL;
  const ze_context_desc_t context_desc = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
  EXPECT(zeInit(0) == ZE_RESULT_SUCCESS && zeDriverGet(&one, &driver) == ZE_RESULT_SUCCESS);
  EXPECT(zeDeviceGet(driver, &one, &handle) == ZE_RESULT_SUCCESS);
  EXPECT(zeContextCreate(driver, &context_desc, &context) == ZE_RESULT_SUCCESS);

  struct fi_xe_verbs_device* device = ops->device_of_handle(handle);
  EXPECT(device != NULL && device == ops->device_at(0));
  EXPECT(ops->device_count() > 0 && ops->device_at(ops->device_count()) == NULL);
  EXPECT(ops->device_has_fp64(device) == 1);

  const ze_host_mem_alloc_desc_t host = {.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
  const ze_device_mem_alloc_desc_t gpu = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
  void* memory[3] = {NULL, NULL, NULL};
  EXPECT(zeMemAllocHost(context, &host, kSize, 0, &memory[0]) == ZE_RESULT_SUCCESS);
  EXPECT(zeMemAllocShared(context, &gpu, &host, kSize, 0, handle, &memory[1]) == ZE_RESULT_SUCCESS);
  EXPECT(zeMemAllocDevice(context, &gpu, kSize, 0, handle, &memory[2]) == ZE_RESULT_SUCCESS);
  EXPECT(classify(&one).kind == FI_XE_VERBS_HOST && classify(&one).device == NULL);
  EXPECT(classify(memory[0]).kind == FI_XE_VERBS_HOST_USM && classify(memory[0]).device == NULL);
  EXPECT(classify(memory[1]).kind == FI_XE_VERBS_SHARED_USM);
  EXPECT(classify(memory[2]).kind == FI_XE_VERBS_DEVICE && classify(memory[2]).device == device);
  for (int i = 0; i < 3; ++i) EXPECT(zeMemFree(context, memory[i]) == ZE_RESULT_SUCCESS);
  EXPECT(zeContextDestroy(context) == ZE_RESULT_SUCCESS);
}

static void test_device_memory(void) {
  uint32_t* host = allocate(NULL);
  void* memory = allocate(ops->device_at(0));
  fill(host, 1);
  copy(memory, host);
  EXPECT(is_filled(memory, 1));

  void* alias = NULL;
  struct fi_xe_verbs_hold* mapping = NULL;
  EXPECT(ops->map(memory, kSize, &alias, &mapping) == 0);
  fill(alias, 2);
  ops->flush(alias, kSize);
  ops->release(mapping);
  EXPECT(is_filled(memory, 2));

  struct fi_xe_verbs_handle handle;
  struct fi_xe_verbs_hold* shared = NULL;
  struct fi_xe_verbs_hold* opened = NULL;
  void* import = NULL;
  int result = 0;
  EXPECT(ops->share(memory, kSize, &handle, &shared) == 0);
  do {
    result = ops->open(&handle, kSize, ops->device_at(0), &import, &opened);
  } while (result == -FI_EAGAIN);
  EXPECT(result == 0 && is_filled(import, 2));
  ops->release(opened);
  ops->release(shared);

  EXPECT(ops->free(memory) == 0 && ops->free(host) == 0);
  EXPECT(ops->free(&handle) == -FI_ENOENT);
}

static void test_segments(void) {
  struct fi_xe_verbs_handle handle;
  struct fi_xe_verbs_hold* created = NULL;
  struct fi_xe_verbs_hold* opened = NULL;
  void* mine = NULL;
  void* theirs = NULL;
  int result = 0;
  EXPECT(ops->create_segment(kSize, &mine, &handle, &created) == 0);
  EXPECT(*(uint32_t*)mine == 0);
  do {
    result = ops->open_segment(&handle, kSize, &theirs, &opened);
  } while (result == -FI_EAGAIN);
  fill(mine, 3);
  EXPECT(result == 0 && is_filled(theirs, 3));
  ops->release(opened);
  ops->release(created);
}

static void test_launch(const char* path) {
  static uint32_t spirv[4096];
  FILE* file = fopen(path, "rb");
  EXPECT(file != NULL);
  const size_t spirv_size = fread(spirv, 1, sizeof spirv, file);
  fclose(file);

  void* memory = allocate(ops->device_at(0));
  const uint32_t first = 4;
  const struct fi_xe_verbs_kernel_arg args[] = {{&memory, sizeof memory}, {&first, sizeof first}};
  const struct fi_xe_verbs_launch launch = {.spirv = spirv,
                                            .spirv_size = spirv_size,
                                            .kernel = "fill",
                                            .args = args,
                                            .arg_count = 2,
                                            .group_size = 64,
                                            .group_count = kWords / 64};
  struct fi_xe_verbs_work* work = NULL;
  EXPECT(ops->launch(ops->device_at(0), &launch, &work) == 0);
  await(work);
  EXPECT(is_filled(memory, first));
  EXPECT(ops->free(memory) == 0);
}

/* With no device, allocate gives ordinary pages that are pinned. It does not give host USM, which a
 * NIC or another process cannot always read in place. */
static void test_pinned_memory(void) {
  uint32_t* host = allocate(NULL);
  fill(host, 5);
  EXPECT(classify(host).kind == FI_XE_VERBS_HOST && is_filled(host, 5));
  EXPECT(ops->free(host) == 0);
}

static void test_counter(const char* name) {
  uint64_t value = 0;
  printf("%s\n", name);
  EXPECT(ops->read_counter(name, &value) == 0);
}

int main(int argc, char** argv) {
  ops = fi_xe_verbs_get_process_ops();
  EXPECT(ops->size >= sizeof *ops);
  EXPECT(argc >= 2);
  if (strcmp(argv[1], "table") == 0) {
    test_accounting();
    test_devices();
    test_device_memory();
    test_segments();
  } else if (strcmp(argv[1], "pinned") == 0) {
    test_pinned_memory();
  } else if (strcmp(argv[1], "launch") == 0) {
    EXPECT(argc == 3);
    test_launch(argv[2]);
  } else {
    EXPECT(strcmp(argv[1], "counters") == 0 && argc > 2);
    for (int i = 2; i < argc; ++i) test_counter(argv[i]);
  }
  return 0;
}
