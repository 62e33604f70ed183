// Implements fid_av: inserting, removing, looking up and printing addresses.
#include "fi/address_vector.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <cctype>
#include <span>

#include "common/values.hpp"
#include "rdm/named_service.hpp"
#include "util/log.hpp"

namespace xe::fi {
namespace {

const NameFormat& names_of(fid_av* handle) {
  return static_cast<AddressVector&>(*handle).domain->names;
}

// Inserts address_at(0) to address_at(count - 1), and returns how many went in.
int insert_each(fid_av* handle, size_t count, fi_addr_t* numbers, uint64_t flags, void* context,
                const std::function<Result<wire::Address>(size_t)>& address_at) {
  if (flags & ~(FI_MORE | FI_SYNC_ERR)) return -FI_EBADFLAGS;
  if (count > INT32_MAX) return -FI_EINVAL;
  auto& vector = static_cast<AddressVector&>(*handle);
  int* errors = (flags & FI_SYNC_ERR) ? static_cast<int*>(context) : nullptr;
  int inserted = 0;
  for (size_t i = 0; i < count; ++i) {
    const auto address = address_at(i);
    if (!address) tell_user("an address is refused: " + address.error().cause);
    const Domain::Lock lock(*vector.domain);
    const fi_addr_t number = address ? vector.table.insert(*address) : FI_ADDR_NOTAVAIL;
    if (numbers != nullptr) numbers[i] = number;
    if (errors != nullptr) errors[i] = address ? 0 : address.error().code;
    inserted += address.has_value();
  }
  return inserted;
}

int insert(fid_av* handle, const void* addresses, size_t count, fi_addr_t* numbers, uint64_t flags,
           void* context) {
  if (addresses == nullptr && count != 0) return -FI_EINVAL;
  return insert_each(handle, count, numbers, flags, context, [&](size_t i) {
    const NameFormat& names = names_of(handle);
    return names.parse(
        bytes_at(static_cast<const char*>(addresses) + i * names.size(), names.size()));
  });
}

// Returns the name that is `steps` after `name`, for fi_av_insertsym. An IPv4 address counts up,
// and so does the number at the end of any other name. It returns an empty string if there is no
// such number.
std::string name_after(const char* name, size_t steps) {
  if (steps == 0) return name;
  if (in_addr four{}; ::inet_pton(AF_INET, name, &four) == 1) {
    four.s_addr = htonl(ntohl(four.s_addr) + steps);
    std::array<char, INET_ADDRSTRLEN> text{};
    return ::inet_ntop(AF_INET, &four, text.data(), text.size());
  }
  const std::string_view text = name;
  const size_t stem = text.find_last_not_of("0123456789") + 1;
  const auto number = parse_number(text.substr(stem));
  if (!number) return {};
  return fmt::format("{}{:0{}}", text.substr(0, stem), *number + steps, text.size() - stem);
}

int insert_symmetric(fid_av* handle, const char* node, size_t nodes, const char* service,
                     size_t services, fi_addr_t* numbers, uint64_t flags, void* context) {
  if (node == nullptr || service == nullptr || std::max(nodes, services) > INT32_MAX)
    return -FI_EINVAL;
  return insert_each(
      handle, nodes * services, numbers, flags, context, [&](size_t i) -> Result<wire::Address> {
        const std::string this_node = name_after(node, i / services);
        const std::string this_service = name_after(service, i % services);
        if (this_node.empty() || this_service.empty()) {
          return fail(FI_EINVAL, "'{}' and '{}' do not end in numbers to count from", node,
                      service);
        }
        return rdm::name_service(this_node.c_str(), this_service.c_str(), false, false);
      });
}

int insert_service(fid_av* handle, const char* node, const char* service, fi_addr_t* number,
                   uint64_t flags, void* context) {
  return insert_symmetric(handle, node, 1, service, 1, number, flags, context);
}

int remove(fid_av* handle, fi_addr_t* numbers, size_t count, uint64_t flags) {
  if (flags != 0) return -FI_EBADFLAGS;
  auto& vector = static_cast<AddressVector&>(*handle);
  const Domain::Lock lock(*vector.domain);
  bool all_found = true;
  for (const fi_addr_t number : std::span(numbers, count)) all_found &= vector.table.remove(number);
  return all_found ? 0 : -FI_EINVAL;
}

int look_up(fid_av* handle, fi_addr_t number, void* buffer, size_t* size) {
  auto& vector = static_cast<AddressVector&>(*handle);
  const Domain::Lock lock(*vector.domain);
  const wire::Address* address = vector.table.find(number);
  if (address == nullptr) return -FI_EINVAL;
  names_of(handle).write(*address, buffer, size);
  return 0;
}

const char* describe(fid_av* handle, const void* bytes, char* buffer, size_t* size) noexcept {
  const int error = catch_to_errno([&] {
    const auto address = names_of(handle).parse(bytes_at(bytes, names_of(handle).size()));
    const std::string text = address ? wire::describe(*address) : address.error().cause;
    copy_text(text.c_str(), buffer, std::exchange(*size, text.size() + 1));
    return 0;
  });
  return error == 0 ? buffer : nullptr;
}

constinit fi_ops object_ops{sizeof(fi_ops), kNoThrow<close_object<AddressVector>>,
                            kUnsupported,   kUnsupported,
                            kUnsupported,   nullptr,
                            kUnsupported};

constinit fi_ops_av vector_ops{sizeof(fi_ops_av),
                               kNoThrow<insert>,
                               kNoThrow<insert_service>,
                               kNoThrow<insert_symmetric>,
                               kNoThrow<remove>,
                               kNoThrow<look_up>,
                               describe,
                               kUnsupported};

}  // namespace

int open_address_vector(fid_domain* domain, fi_av_attr* attr, fid_av** out, void* context) {
  if (attr == nullptr) return -FI_EINVAL;
  // Shared and asynchronous address vectors are not supported.
  if (attr->name != nullptr || (attr->flags & ~FI_SYMMETRIC)) return -FI_ENOSYS;
  if (attr->type == FI_AV_UNSPEC) attr->type = FI_AV_TABLE;
  auto vector = std::make_unique<AddressVector>();
  vector->domain = Ref(static_cast<Domain&>(*domain));
  vector->ops = &vector_ops;
  return release_to_caller(std::move(vector), FI_CLASS_AV, object_ops, context, out);
}

}  // namespace xe::fi
