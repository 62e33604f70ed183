// All that gpu/ needs of libfabric. Loading Debian's takes a fifth of a second, in a library that
// calibrates a clock, and Criterion would pay that for each test.
#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <cstring>
#include <string>

#include "util/log.hpp"

int fi_log_enabled(const fi_provider*, fi_log_level, fi_log_subsys) { return 0; }
void fi_log(const fi_provider*, fi_log_level, fi_log_subsys, const char*, int, const char*, ...) {}
const char* fi_strerror(int number) { return std::strerror(number); }
int fi_param_define(const fi_provider*, const char*, fi_param_type, const char*, ...) { return 0; }

int fi_param_get(fi_provider*, const char* name, void* value) {
  std::string variable = std::string("FI_XE_VERBS_") + name;
  std::transform(variable.begin(), variable.end(), variable.begin(), ::toupper);
  char* text = std::getenv(variable.c_str());
  *static_cast<char**>(value) = text;
  return text != nullptr ? 0 : -ENODATA;
}
