/* Control interface of the verbs shim, for tests: find both functions with dlsym(RTLD_DEFAULT).
 * docs/simulator.md lists the settings. Calls on the data path (posting, polling and arming) are
 * seen only if some XE_SHIM_* variable was set when the device was opened. */
#ifndef XE_SHIM_H
#define XE_SHIM_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Takes the place of XE_SHIM_FAIL, counting calls from now. An empty rule fails nothing. */
void xe_shim_fail(const char* rule);

/* Gives the device a fatal error, after which it takes no work. It needs XE_SHIM_FATAL=1. */
void xe_shim_fail_device(const char* name);

/* The calls of a verb so far, or another figure that XE_SHIM_STATS prints. */
uint64_t xe_shim_count(const char* name);

#ifdef __cplusplus
}
#endif

#endif
