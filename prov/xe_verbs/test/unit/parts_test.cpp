// Tests the parsing of settings' values, the validation of packets, and atomic arithmetic.
#include <criterion/criterion.h>

#include "common/values.hpp"
#include "rdm/atomic_arithmetic.hpp"
#include "wire/packets.hpp"

using namespace xe;

namespace {

template <class T>
T after(fi_datatype datatype, fi_op operation, T held, T operand, T comparand = {}) {
  cr_assert_eq(rdm::element_size(datatype, operation), sizeof(T));
  rdm::apply_atomic(datatype, operation, reinterpret_cast<std::byte*>(&held),
                    bytes_of(operand).data(), bytes_of(comparand).data(), sizeof held);
  return held;
}

}  // namespace

Test(values, read_as_people_type_them) {
  for (const char* text : {"65536", "64k", "64K", "64KB", " 64 KiB ", "0.0625M"}) {
    cr_expect(parse_size(text) == 65536, "%s", text);
  }
  for (const char* text :
       {"", "k", "-1", "64q", "1.5", "1e3", "nan", "inf", "99999999999T", "1 2"}) {
    cr_expect(!parse_size(text), "%s", text);
  }
  for (const char* text : {"yes", "On", "1", "TRUE"})
    cr_expect(parse_switch(text) == true, "%s", text);
  for (const char* text : {"no", "OFF", "0", "false"})
    cr_expect(parse_switch(text) == false, "%s", text);
  cr_expect(!parse_switch("2") && !parse_number("0x") && !parse_number("7s") &&
            parse_number("0x7FFF") == 0x7fff);
  using std::chrono::milliseconds;
  cr_expect(parse_duration("1.5") == milliseconds(1500) &&
            parse_duration("20ms") == milliseconds(20));
}

Test(packets, any_flipped_bit_fails_the_checksum) {
  struct {
    wire::Header header{wire::Type::message, wire::kChecksummed | wire::kTagged, 0, 1, 2, 3};
    std::array<uint64_t, 3> payload{4, 5, 0};
  } packet;
  packet.payload[2] = wire::packet_checksum(packet.header, bytes_of(packet.payload).first(16));
  cr_assert_eq(wire::validate(packet.header, bytes_of(packet.payload)).value().size(), 16);
  auto* bytes = reinterpret_cast<uint8_t*>(&packet);
  for (size_t bit = 0; bit < 8 * sizeof packet; ++bit) {
    bytes[bit / 8] ^= 1 << bit % 8;
    cr_expect(!wire::validate(packet.header, bytes_of(packet.payload)), "bit %zu", bit);
    bytes[bit / 8] ^= 1 << bit % 8;
  }
}

Test(packets, lengths_that_disagree_are_refused) {
  using wire::Type;
  const wire::Target target{0, 8, 0};
  cr_expect(!wire::validate({.type = Type::write}, bytes_of(target)));
  cr_expect(wire::validate({.type = Type::read}, bytes_of(target)).has_value());
  cr_expect(!wire::validate({.type = Type::atomic}, bytes_of(target)));
  cr_expect(!wire::validate({.type = Type::frag, .tag = UINT64_MAX, .data = 2}, {}));
  cr_expect(!wire::validate({.type = static_cast<Type>(99)}, {}));
  const wire::Rts too_small{100, {.address = 0, .size = 99}};
  cr_expect(!wire::validate({.type = Type::message, .flags = wire::kRts}, bytes_of(too_small)));
}

Test(arithmetic, follows_fi_atomic) {
  cr_expect_eq(after<int8_t>(FI_INT8, FI_SUM, 127, 1), -128);
  cr_expect_eq(after<uint16_t>(FI_UINT16, FI_PROD, 65535, 65535), 1);
  cr_expect_eq(after<int32_t>(FI_INT32, FI_MIN, -1, 1), -1);
  cr_expect_eq(after<uint32_t>(FI_UINT32, FI_MAX, UINT32_MAX, 1), UINT32_MAX);
  cr_expect_eq(after<float>(FI_FLOAT, FI_LXOR, 0.5, 0), 1);
  cr_expect_eq(after<int64_t>(FI_INT64, FI_LAND, 2, 4), 1);
  cr_expect_eq(after<uint8_t>(FI_UINT8, FI_MSWAP, 0xab, 0x12, 0x0f), 0xa2);
  // The comparand is the left operand of the comparison.
  cr_expect_eq(after<double>(FI_DOUBLE, FI_CSWAP_LT, 2, 9, 1), 9);
  cr_expect_eq(after<double>(FI_DOUBLE, FI_CSWAP_GE, 2, 9, 1), 2);
  cr_expect(rdm::element_size(FI_FLOAT_COMPLEX, FI_MIN) == 0 && rdm::element_size(99, FI_SUM) == 0);
}
