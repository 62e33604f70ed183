/* Preloaded into Criterion programs so that they run under ThreadSanitizer. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>

/* Criterion's sandbox maps its arena at 0x2000'0000'0000 + (rand_r() << 24). These values keep
 * that inside the range that TSan leaves to the application. */
int rand_r(unsigned* seed) {
  (void)seed;
  static unsigned calls;
  return (int)(0x350000 + __atomic_fetch_add(&calls, 16, __ATOMIC_RELAXED) % 0x4000);
}

/* A forked child must not reuse the stack, and so the id, of a thread that TSan believes alive. */
static void use_other_stacks(void) {
  pthread_attr_t attributes;
  size_t size = 0;
  pthread_getattr_default_np(&attributes);
  pthread_attr_getstacksize(&attributes, &size);
  pthread_attr_setstacksize(&attributes, 2 * size);
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
}

__attribute__((constructor)) static void install(void) {
  pthread_atfork(NULL, NULL, use_other_stacks);
}
