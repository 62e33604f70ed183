/* Runs the main function of a shared library, which it loads as Python loads an extension. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char** argv) {
  void* library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  if (library == NULL) {
    fprintf(stderr, "%s\n", dlerror());
    return 1;
  }
  return ((int (*)(int, char**))dlsym(library, "main"))(argc - 1, argv + 1);
}
