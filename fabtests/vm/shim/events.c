/* The fatal error of a device. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "shim.h"
#include "xe_shim.h"

enum { MOST_DEVICES = 8 };

/* For the context that was opened last on each device: the kernel's descriptor for events, and one
 * of our own that the program is given to watch. */
static int kernels_fd[MOST_DEVICES];
static int own_fd[MOST_DEVICES];
static _Atomic bool failed[MOST_DEVICES];

static size_t number_of(const char* name) {
  return strtoul(name + strcspn(name, "0123456789"), NULL, 10) % MOST_DEVICES;
}

void watch_events(struct ibv_context* context) {
  const size_t device = number_of(context->device->name);
  kernels_fd[device] = context->async_fd;
  context->async_fd = own_fd[device] = eventfd(0, EFD_CLOEXEC);
}

void restore_event_fd(struct ibv_context* context) {
  const size_t device = number_of(context->device->name);
  if (context->async_fd == own_fd[device]) context->async_fd = kernels_fd[device];
}

bool has_failed(const struct ibv_context* context) {
  return failed[number_of(context->device->name)];
}

void xe_shim_fail_device(const char* name) {
  if (own_fd[number_of(name)] == 0)
    reject("XE_SHIM_FATAL is not set, or the device is not open", name);
  failed[number_of(name)] = true;
  eventfd_write(own_fd[number_of(name)], 1);
}

int ibv_get_async_event(struct ibv_context* context, struct ibv_async_event* event) {
  if (!setting("XE_SHIM_FATAL", 0)) return REAL(ibv_get_async_event)(context, event);
  eventfd_t events = 0;
  event->event_type = IBV_EVENT_DEVICE_FATAL;
  return eventfd_read(own_fd[number_of(context->device->name)], &events);
}
