#include "runtime/errors.hpp"

#include <algorithm>
#include <deque>
#include <mutex>

#include "runtime/lifetime.hpp"

namespace xe::glue {
namespace {

// MPI has room for few added codes, so beyond this many the oldest of a class gets a new text.
constexpr size_t kMaxCodes = 128;

struct Code {
  int error_class;
  std::string text;
  int value;
};

struct Codes {
  std::mutex mutex;
  std::deque<Code> added;
  unsigned generation = 0;
};

int class_of(const Error& error) {
  switch (error.code) {
    case FI_ETRUNC:
      return MPI_ERR_TRUNCATE;
    case FI_ENOMEM:
      return MPI_ERR_NO_MEM;
    case FI_EOPNOTSUPP:
      return MPI_ERR_UNSUPPORTED_OPERATION;
    case FI_EINVAL:
      return MPI_ERR_ARG;
    case ERANGE:
      return MPI_ERR_RMA_RANGE;
    case ENOLCK:
      return MPI_ERR_RMA_SYNC;
    case EBADR:
      return MPI_ERR_REQUEST;
    case FI_EFAULT:
      return MPI_ERR_BUFFER;
    case EDOM:
      return MPI_ERR_OP;
    default:
      return MPI_ERR_OTHER;
  }
}

// MPICH 4.0 takes an added code of a predefined class for one of its own, and shows another text.
bool add_code(Code& code) {
  int version = 0;
  int subversion = 0;
  PMPI_Get_version(&version, &subversion);
  int error_class = code.error_class;
  if (kMpich && version * 10 + subversion < 41 &&
      PMPI_Add_error_class(&error_class) != MPI_SUCCESS) {
    return false;
  }
  return PMPI_Add_error_code(error_class, &code.value) == MPI_SUCCESS;
}

// Errors of no object belong to MPI_COMM_SELF since MPI 4, and to MPI_COMM_WORLD before.
void call_default_handler(int code) {
  int initialized = 0;
  int finalized = 0;
  PMPI_Initialized(&initialized);
  PMPI_Finalized(&finalized);
  if (initialized == 0 || finalized != 0) return;
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  PMPI_Comm_get_errhandler(MPI_COMM_SELF, &handler);
  const bool untouched = handler == MPI_ERRORS_ARE_FATAL;
  PMPI_Errhandler_free(&handler);
  PMPI_Comm_call_errhandler(untouched ? MPI_COMM_WORLD : MPI_COMM_SELF, code);
}

}  // namespace

int error_code(const char* call, const Error& error) {
  if (error.code < 0) return -error.code;
  Code code{class_of(error), fmt::format("{}: {}", call, error.cause), 0};
  code.text.resize(std::min<size_t>(code.text.size(), MPI_MAX_ERROR_STRING - 1));

  auto& codes = process_wide<Codes>();
  const std::lock_guard lock(codes.mutex);
  if (std::exchange(codes.generation, generation()) != generation()) codes.added.clear();
  for (const Code& known : codes.added) {
    if (known.error_class == code.error_class && known.text == code.text) return known.value;
  }
  const auto oldest = std::find_if(codes.added.begin(), codes.added.end(), [&](const Code& known) {
    return known.error_class == code.error_class;
  });
  if (codes.added.size() >= kMaxCodes && oldest != codes.added.end()) {
    code.value = oldest->value;
    codes.added.erase(oldest);
  } else if (!add_code(code)) {
    return code.error_class;
  }
  PMPI_Add_error_string(code.value, code.text.c_str());
  return codes.added.emplace_back(std::move(code)).value;
}

std::string error_text(int code) {
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  PMPI_Error_string(code, text.data(), &length);
  text.resize(length);
  return text;
}

void Owner::call_handler(int code) const {
  switch (kind_) {
    case Kind::none:
      call_default_handler(code);
      break;
    case Kind::comm:
      PMPI_Comm_call_errhandler((MPI_Comm)handle_, code);
      break;
    case Kind::win:
      PMPI_Win_call_errhandler((MPI_Win)handle_, code);
      break;
    case Kind::file:
      PMPI_File_call_errhandler((MPI_File)handle_, code);
      break;
  }
}

int raise(const Site& site, const Error& error) {
  const int code = error_code(site.call, error);
  if (error.code >= 0) site.owner.call_handler(code);
  return code;
}

Error current_error() {
  try {
    throw;
  } catch (Error& error) {
    return std::move(error);
  } catch (const std::bad_alloc&) {
    return {FI_ENOMEM, "out of memory"};
  } catch (const std::exception& exception) {
    return {FI_EOTHER, exception.what()};
  }
}

}  // namespace xe::glue
