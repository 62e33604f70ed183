#include "runtime/provider.hpp"
