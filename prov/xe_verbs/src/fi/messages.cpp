// Implements fi_msg and fi_tagged. An untagged message is handled as a tagged one with a tag of
// zero, in separate queues.
#include "fi/posting.hpp"

namespace xe::fi {
namespace {

wire::Header message_header(bool tagged, uint64_t tag, uint64_t data, bool has_data) {
  return header_for(wire::Type::message, tagged ? wire::kTagged : 0, tag, data, has_data);
}

uint64_t send_flags(fid_ep* handle) { return endpoint_of(handle).send_flags; }

// Returns the default flags of a receive, and its interface. FI_MULTI_RECV applies only to untagged
// ones.
template <bool Tagged>
uint64_t receive_flags(fid_ep* handle) {
  const Endpoint& endpoint = endpoint_of(handle);
  return Tagged ? endpoint.tagged_receive_flags : endpoint.receive.for_flagless_calls() | FI_MSG;
}

// Calls a function whose stack frame is to stay out of the caller's inline path.
template <auto Function, class... Args>
[[gnu::noinline]] ssize_t out_of_line(Args... args) noexcept {
  return kNoThrow<Function>(args...);
}

// Implements both families of calls. `Tag` is empty for fi_msg, and is uint64_t for fi_tagged,
// whose calls take a tag and, for receives, the bits to ignore.
template <class... Tag>
struct Calls {
  static constexpr bool kTagged = sizeof...(Tag) != 0;

  static ssize_t recv(fid_ep* handle, void* buffer, size_t size, void* descriptor, fi_addr_t source,
                      Tag... tag, Tag... ignore, void* context) noexcept {
    const rdm::Selector selector{nullptr, kTagged, (tag | ... | 0), (ignore | ... | 0)};
    const uint64_t flags = receive_flags<kTagged>(handle);
    if ((kTagged || !(flags & FI_MULTI_RECV)) &&
        try_recv_fast(endpoint_of(handle), buffer, size, source, selector, context, flags)) {
      return 0;
    }
    return recv_slow(handle, buffer, size, descriptor, source, tag..., ignore..., context);
  }

  [[gnu::noinline]] static ssize_t recv_slow(fid_ep* handle, void* buffer, size_t size,
                                             void* descriptor, fi_addr_t source, Tag... tag,
                                             Tag... ignore, void* context) noexcept {
    const uint64_t flags = receive_flags<kTagged>(handle);
    if (!(flags & FI_MULTI_RECV)) {
      return catch_to_errno([&] {
        return post_single_receive(endpoint_of(handle), buffer, size, descriptor, source,
                                   {nullptr, kTagged, (tag | ... | 0), (ignore | ... | 0)}, context,
                                   flags);
      });
    }
    const iovec range{buffer, size};
    return kNoThrow<recvv>(handle, &range, &descriptor, 1, source, tag..., ignore..., context);
  }

  static ssize_t recvv(fid_ep* handle, const iovec* ranges, void** descriptors, size_t count,
                       fi_addr_t source, Tag... tag, Tag... ignore, void* context) {
    return post_receive(endpoint_of(handle), {{ranges, count}, descriptors}, source,
                        {nullptr, kTagged, (tag | ... | 0), (ignore | ... | 0)}, context,
                        receive_flags<kTagged>(handle));
  }

  static ssize_t send(fid_ep* handle, const void* buffer, size_t size, void* descriptor,
                      fi_addr_t destination, Tag... tag, void* context) noexcept {
    if (try_send_inline(endpoint_of(handle), bytes_at(buffer, size), destination,
                        message_header(kTagged, (tag | ... | 0), 0, false), context,
                        send_flags(handle))) {
      return 0;
    }
    return out_of_line<send_general>(handle, buffer, size, descriptor, destination, tag...,
                                     context);
  }

  static ssize_t send_general(fid_ep* handle, const void* buffer, size_t size, void* descriptor,
                              fi_addr_t destination, Tag... tag, void* context) {
    return send_one(handle, buffer, size, descriptor, destination,
                    message_header(kTagged, (tag | ... | 0), 0, false), context,
                    send_flags(handle));
  }

  static ssize_t senddata(fid_ep* handle, const void* buffer, size_t size, void* descriptor,
                          uint64_t data, fi_addr_t destination, Tag... tag, void* context) {
    return send_one(handle, buffer, size, descriptor, destination,
                    message_header(kTagged, (tag | ... | 0), data, true), context,
                    send_flags(handle));
  }

  static ssize_t sendv(fid_ep* handle, const iovec* ranges, void** descriptors, size_t count,
                       fi_addr_t destination, Tag... tag, void* context) {
    return post_send(endpoint_of(handle), {{ranges, count}, descriptors}, destination,
                     message_header(kTagged, (tag | ... | 0), 0, false), context,
                     send_flags(handle));
  }

  static ssize_t inject(fid_ep* handle, const void* buffer, size_t size, fi_addr_t destination,
                        Tag... tag) noexcept {
    if (try_send_inline(endpoint_of(handle), bytes_at(buffer, size), destination,
                        message_header(kTagged, (tag | ... | 0), 0, false), nullptr,
                        kInjectCall | FI_SEND)) {
      return 0;
    }
    return out_of_line<inject_general>(handle, buffer, size, destination, tag...);
  }

  static ssize_t inject_general(fid_ep* handle, const void* buffer, size_t size,
                                fi_addr_t destination, Tag... tag) {
    return send_one(handle, buffer, size, nullptr, destination,
                    message_header(kTagged, (tag | ... | 0), 0, false), nullptr, kInjectCall);
  }

  static ssize_t injectdata(fid_ep* handle, const void* buffer, size_t size, uint64_t data,
                            fi_addr_t destination, Tag... tag) noexcept {
    if (try_send_inline(endpoint_of(handle), bytes_at(buffer, size), destination,
                        message_header(kTagged, (tag | ... | 0), data, true), nullptr,
                        kInjectCall | FI_SEND)) {
      return 0;
    }
    return out_of_line<injectdata_general>(handle, buffer, size, data, destination, tag...);
  }

  static ssize_t injectdata_general(fid_ep* handle, const void* buffer, size_t size, uint64_t data,
                                    fi_addr_t destination, Tag... tag) {
    return send_one(handle, buffer, size, nullptr, destination,
                    message_header(kTagged, (tag | ... | 0), data, true), nullptr, kInjectCall);
  }
};

template <class Message>
ssize_t sendmsg(fid_ep* handle, const Message* message, uint64_t flags) {
  constexpr bool kTagged = std::is_same_v<Message, fi_msg_tagged>;
  uint64_t tag = 0;
  if constexpr (kTagged) tag = message->tag;
  Endpoint& endpoint = endpoint_of(handle);
  const wire::Header header =
      message_header(kTagged, tag, message->data, flags & FI_REMOTE_CQ_DATA);
  flags |= endpoint.transmit.always;
  if (message->iov_count == 1) {
    return send_one(handle, message->msg_iov->iov_base, message->msg_iov->iov_len,
                    endpoint.domain->resources().regions().descriptor(message->desc, 0),
                    message->addr, header, message->context, flags);
  }
  return post_send(endpoint, {{message->msg_iov, message->iov_count}, message->desc}, message->addr,
                   header, message->context, flags);
}

template <class Message>
ssize_t recvmsg(fid_ep* handle, const Message* message, uint64_t flags) {
  rdm::Selector selector{nullptr, false, 0, 0};
  if constexpr (std::is_same_v<Message, fi_msg_tagged>) {
    selector = {nullptr, true, message->tag, message->ignore};
  } else if (flags & (FI_PEEK | FI_CLAIM | FI_DISCARD)) {
    return -FI_EBADFLAGS;
  }
  Endpoint& endpoint = endpoint_of(handle);
  return post_receive(endpoint, {{message->msg_iov, message->iov_count}, message->desc},
                      message->addr, selector, message->context, flags | endpoint.receive.always);
}

template <class Table, class Message, class... Tag>
constexpr Table make_table() {
  using C = Calls<Tag...>;
  return {sizeof(Table),
          C::recv,
          kNoThrow<C::recvv>,
          kNoThrow<recvmsg<Message>>,
          C::send,
          kNoThrow<C::sendv>,
          kNoThrow<sendmsg<Message>>,
          C::inject,
          kNoThrow<C::senddata>,
          C::injectdata};
}

}  // namespace

constinit fi_ops_msg message_ops = make_table<fi_ops_msg, fi_msg>();
constinit fi_ops_tagged tagged_ops = make_table<fi_ops_tagged, fi_msg_tagged, uint64_t>();

}  // namespace xe::fi
