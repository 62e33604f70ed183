// Tests fi_getinfo, settings, addresses, queues and waiting.
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <netinet/in.h>
#include <poll.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "node.hpp"

using namespace xe::test;

namespace {

Info offer(uint32_t version, const fi_info* hints) {
  fi_info* found = nullptr;
  fi_getinfo(version, nullptr, nullptr, 0, hints, &found);
  return {found, fi_freeinfo};
}

std::string redirected_stderr() {
  std::fflush(stderr);
  std::fclose(stderr);
  std::string text(4096, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), cr_get_redirected_stderr()));
  return text;
}

}  // namespace

Test(objects, offers_unlayered_entries_that_require_nothing) {
  const Info hints = make_hints();
  const Info all = offer(0, nullptr);
  cr_assert(all);
  cr_expect_str_eq(all->domain_attr->name, "xe_verbs");
  for (const fi_info* info = all.get(); info != nullptr; info = info->next) {
    cr_expect_str_eq(info->fabric_attr->prov_name, "xe_verbs");
    if (info != all.get()) cr_expect_str_eq(info->domain_attr->name, info->nic->device_attr->name);
  }
  cr_expect(all->caps & FI_HMEM);
  cr_expect_eq(all->mode, 0);
  cr_expect_eq(all->domain_attr->mr_mode & (FI_MR_LOCAL | FI_MR_HMEM), 0);
  cr_expect(all->ep_attr->mem_tag_format >> 63);

  hints->domain_attr->mr_mode = 0;
  const Info modeless = offer(FI_VERSION(1, 5), hints.get());
  cr_expect_eq(modeless->domain_attr->mr_mode, 0);
  cr_expect_eq(modeless->domain_attr->threading, FI_THREAD_DOMAIN);

  const std::function<void(fi_info&)> impossible[] = {
      [](fi_info& info) { info.ep_attr->type = FI_EP_MSG; },
      [](fi_info& info) { info.caps |= FI_COLLECTIVE; },
      [](fi_info& info) { info.tx_attr->inject_size = 129; },
      [](fi_info& info) { info.tx_attr->op_flags = FI_COMMIT_COMPLETE; },
      [](fi_info& info) { info.ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT; }};
  for (const auto& change : impossible) {
    const Info greedy = make_hints();
    change(*greedy);
    cr_expect(!offer(fi_version(), greedy.get()));
  }
}

Test(objects, refuses_bad_settings_by_name, .init = cr_redirect_stderr) {
  set_variables("FI_XE_VERBS_CHUNK_SIZE=12q FI_XE_VERBS_STAGING=sometimes FI_XE_VERBS_STATS=On");
  cr_expect(!offer(fi_version(), make_hints().get()));
  const std::string said = redirected_stderr();
  expect_phrase(said, "FI_XE_VERBS_CHUNK_SIZE='12q' is refused: give a size from 64k to 64M");
  expect_phrase(said, "FI_XE_VERBS_STAGING='sometimes' is refused: give auto, always or never");
  cr_expect_eq(said.find("STATS"), std::string::npos);
}

Test(objects, warns_of_a_misspelt_setting_with_the_nearest, .init = cr_redirect_stderr) {
  set_variables("FI_XE_VERBS_STAGE=never FI_XE_VERBS_chunksize=1M FI_XE_VERBS_CHUNKS=2");
  { const Pair pair; }
  const std::string said = redirected_stderr();
  expect_phrase(said, "_STAGE is unknown and has no effect; the nearest is FI_XE_VERBS_STAGING\n");
  expect_phrase(said,
                "_chunksize is unknown and has no effect; the nearest is FI_XE_VERBS_CHUNK_SIZE");
  cr_expect_eq(std::ranges::count(said, '\n'), 2, "%s", said.c_str());
}

// Sandia OpenSHMEM binds its counters so.
Test(objects, counts_with_counters_that_are_bound_after_enabling) {
  Pair pair;
  uint64_t sent = 1;
  uint64_t target = 0;
  const auto region = pair.b.register_memory(&target, sizeof target);
  const auto exchange = [&] {
    pair.transfer(&target, &sent, sizeof sent);
    ++sent;
    pair.a.post([&] {
      return fi_write(pair.a.ep.get(), &sent, sizeof sent, nullptr, 0, address_of(&target),
                      fi_mr_key(region.get()), nullptr);
    });
    pair.a.success();
    cr_expect_eq(target, sent);
  };
  // This gives the writer a grant, and takes messages onto their fast path.
  exchange();
  const std::array counters{pair.a.add_counter(FI_SEND), pair.a.add_counter(FI_WRITE),
                            pair.b.add_counter(FI_RECV), pair.b.add_counter(FI_REMOTE_WRITE)};
  settle();
  for (int round = 0; round < 3; ++round) exchange();
  settle();
  for (fid_cntr* counter : counters) cr_expect_eq(fi_cntr_read(counter), 3);
}

Test(objects, a_regions_counter_counts_the_fetching_atomics_that_change_it) {
  Pair pair;
  std::vector<int64_t> target(100);
  const auto region = pair.b.register_memory(target.data(), target.size() * sizeof target[0]);
  fid_cntr* counter = pair.b.add_counter(FI_SEND);
  MUST(fi_mr_bind(region.get(), &counter->fid, FI_REMOTE_WRITE));
  const std::vector<int64_t> operands(target.size(), 1);
  std::vector<int64_t> before(target.size());
  uint64_t changes = 0;
  for (const size_t count : {size_t{1}, target.size()}) {
    for (const fi_op operation : {FI_SUM, FI_ATOMIC_READ, FI_ATOMIC_WRITE}) {
      pair.a.post([&] {
        return fi_fetch_atomic(pair.a.ep.get(), operands.data(), count, nullptr, before.data(),
                               nullptr, 0, address_of(target.data()), fi_mr_key(region.get()),
                               FI_INT64, operation, nullptr);
      });
      pair.a.success();
      changes += operation != FI_ATOMIC_READ;
      cr_expect_eq(fi_cntr_read(counter), changes);
    }
  }
}

Test(objects, refuses_a_domain_that_is_no_nic, .init = cr_redirect_stderr) {
  const Info hints = make_hints();
  hints->domain_attr->name = ::strdup("mlx9_9");
  cr_expect(!offer(fi_version(), hints.get()));

  const Node node;
  std::swap(node.info->domain_attr->name, hints->domain_attr->name);
  fid_domain* opened = nullptr;
  MUST(fi_domain(node.fabric.get(), node.info.get(), &opened, nullptr));
  const Owned<fid_domain> domain(opened);
  fid_ep* endpoint = nullptr;
  cr_expect_eq(fi_endpoint(domain.get(), node.info.get(), &endpoint, nullptr), -FI_EINVAL);
  expect_phrase(redirected_stderr(), "the domain 'mlx9_9' is no usable NIC");
}

Test(objects, names_what_is_wrong_with_an_address, .init = cr_redirect_stderr) {
  set_variables(
      "FI_XE_VERBS_DEVICE=none FI_XE_VERBS_FALLBACK=none FI_XE_VERBS_LOCAL=1 FI_XE_VERBS_STATS=1");
  {
    Node node;
    Name other_version = node.name();
    other_version[1] = 9;
    int error = 0;
    fi_addr_t number = 0;
    cr_expect_eq(fi_av_insert(node.av.get(), &other_version, 1, &number, FI_SYNC_ERR, &error), 0);
    cr_expect(error == FI_EINVAL && number == FI_ADDR_NOTAVAIL);

    Name elsewhere = node.name();
    elsewhere[8] ^= 1;
    elsewhere[16] ^= 1;
    cr_expect_eq(fi_tinject(node.ep.get(), "", 1, node.insert(elsewhere), 0), -FI_EHOSTUNREACH);
    cr_expect_eq(fi_tinject(node.ep.get(), "", 1, 77, 0), -FI_EINVAL);
  }
  const std::string said = redirected_stderr();
  expect_phrase(said, "wire version 9");
  expect_phrase(said, "on another node, and this process has no RDMA NIC");
  expect_phrase(said, "address 77 is not in the address vector");
  expect_phrase(said,
                " rdma_bytes=0 ipc_bytes=0 eager_bytes=0 device_bounce_bytes=0 staged_bytes=0 "
                "registrations=0");
}

Test(objects, reuses_removed_addresses_and_reports_sources) {
  Node receiver;
  Node first;
  Node second;
  fi_addr_t number = receiver.insert(first.name());
  char byte = 0;
  const auto source_of_message_from = [&](Node& sender) {
    receiver.receive(&byte, 1);
    sender.send("x", 1, sender.insert(receiver.name()));
    sender.success();
    return receiver.success().source;
  };
  cr_expect_eq(source_of_message_from(first), number);
  cr_expect_eq(source_of_message_from(second), FI_ADDR_NOTAVAIL);
  receiver.send("y", 1, number);
  receiver.success();

  MUST(fi_av_remove(receiver.av.get(), &number, 1, 0));
  cr_assert_eq(receiver.insert(second.name()), number);
  cr_expect_eq(source_of_message_from(first), FI_ADDR_NOTAVAIL);
  cr_expect_eq(source_of_message_from(second), number);
  receiver.send("z", 1, number);
  second.receive(&byte, 1);
  second.success();
  cr_expect_eq(byte, 'z');
  cr_expect_eq(fi_close(&receiver.av->fid), -FI_EBUSY);
}

void use_socket_names(fi_info& hints) {
  hints.addr_format = FI_SOCKADDR_IN;
  hints.caps &= ~FI_SOURCE;
}

sockaddr_in socket_of(Node& server) {
  sockaddr_in bound{};
  std::memcpy(&bound, server.name().data(), sizeof bound);
  return bound;
}

Test(objects, a_service_answers_with_no_descriptor_left) {
  Node server({.hints = use_socket_names, .service = "0"});
  const sockaddr_in bound = socket_of(server);
  const xe::UniqueFd caller(::socket(AF_INET, SOCK_STREAM, 0));
  limit_descriptors(open_descriptors() + 8);
  std::vector<xe::UniqueFd> all;
  while (all.emplace_back(::dup(caller.get()))) continue;
  MUST(::connect(caller.get(), reinterpret_cast<const sockaddr*>(&bound), sizeof bound));
  char magic = 0;
  cr_assert(eventually([&] { return ::recv(caller.get(), &magic, 1, MSG_DONTWAIT) == 1; }));
  cr_expect_eq(magic, 'X');
}

Test(objects, finds_an_endpoint_by_node_and_service) {
  Node server({.hints = use_socket_names, .service = "0"});
  const sockaddr_in bound = socket_of(server);
  cr_assert_eq(ntohl(bound.sin_addr.s_addr), INADDR_LOOPBACK);

  Node client;
  fi_addr_t number = 0;
  const std::string port = std::to_string(ntohs(bound.sin_port));
  cr_assert_eq(fi_av_insertsvc(client.av.get(), "127.0.0.1", port.c_str(), &number, 0, nullptr), 1);
  char byte = 0;
  server.receive(&byte, 1);
  client.send("s", 1, number);
  server.success();
  cr_expect_eq(byte, 's');
  cr_expect_eq(fi_av_insertsvc(client.av.get(), "127.0.0.1", "70000", &number, 0, nullptr), 0);
}

Test(objects, writes_no_more_than_the_queue_format) {
  const std::pair<fi_cq_format, size_t> formats[] = {{FI_CQ_FORMAT_CONTEXT, sizeof(fi_cq_entry)},
                                                     {FI_CQ_FORMAT_MSG, sizeof(fi_cq_msg_entry)},
                                                     {FI_CQ_FORMAT_DATA, sizeof(fi_cq_data_entry)}};
  for (const auto& [format, size] : formats) {
    Node node({.format = format});
    std::array<uint64_t, 8> words{};
    words.fill(UINT64_MAX);
    MUST(fi_tsend(node.ep.get(), "", 1, nullptr, node.insert(node.name()), 5, context_of(7)));
    cr_assert_eq(fi_cq_sread(node.cq.get(), words.data(), 1, nullptr, 60000), 1);
    cr_expect(words[0] == 7 && words[size / 8 - 1] != UINT64_MAX && words[size / 8] == UINT64_MAX);
  }
}

Test(objects, sleeps_until_a_message_a_signal_or_the_timeout) {
  Node node({.wait = FI_WAIT_FD});
  fi_cq_tagged_entry entry{};
  cr_expect_eq(fi_cq_sread(node.cq.get(), &entry, 1, nullptr, 10), -FI_EAGAIN);
  MUST(fi_cq_signal(node.cq.get()));
  cr_expect_eq(fi_cq_sread(node.cq.get(), &entry, 1, nullptr, -1), -FI_EAGAIN);

  // A lost wake-up would cost a second each time, and the test its time limit.
  constexpr int kRounds = 200;
  std::thread peer([name = node.name()] {
    Node sender;
    const fi_addr_t to = sender.insert(name);
    for (int i = 0; i < kRounds; ++i) {
      const iovec range{&i, sizeof i};
      const fi_msg_tagged message{&range, nullptr, 1, to, 0, 0, nullptr, 0};
      sender.post([&] { return fi_tsendmsg(sender.ep.get(), &message, FI_DELIVERY_COMPLETE); });
      sender.success();
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  });
  pollfd wanted{-1, POLLIN, 0};
  MUST(fi_control(&node.cq->fid, FI_GETWAIT, &wanted.fd));
  fid* queue = &node.cq->fid;
  const auto end = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  for (int i = 0, got = -1; i < kRounds; ++i) {
    node.receive(&got, sizeof got);
    while (fi_cq_read(node.cq.get(), &entry, 1) != 1) {
      if (fi_trywait(node.fabric.get(), &queue, 1) == 0) cr_assert_eq(::poll(&wanted, 1, 60000), 1);
    }
    cr_assert(got == i && std::chrono::steady_clock::now() < end);
  }
  peer.join();
}

Test(objects, keeps_polling_in_a_long_wait_with_nothing_to_sleep_on) {
  Node node({.wait = FI_WAIT_YIELD});
  char byte = 0;
  node.receive(&byte, 1);
  const std::jthread late([name = node.name()] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    Node sender;
    sender.send("x", 1, sender.insert(name));
    sender.success();
  });
  fi_cq_tagged_entry entry{};
  cr_expect(fi_cq_sread(node.cq.get(), &entry, 1, nullptr, 60000) == 1 && byte == 'x');
}

Test(objects, progresses_by_itself_when_asked_to) {
  Data target = pattern(300 * kKi, 1);
  Name name{};
  uint64_t key = 0;
  std::unique_ptr<Node> passive;
  Owned<fid_mr> region;
  // It is made on another thread, so that this one never polls it.
  std::thread([&] {
    passive = std::make_unique<Node>(Options{
        .hints = [](fi_info& hints) { hints.domain_attr->data_progress = FI_PROGRESS_AUTO; }});
    region = passive->register_memory(target.data(), target.size());
    name = passive->name();
    key = fi_mr_key(region.get());
  }).join();
  Node node;
  const fi_addr_t peer = node.insert(name);
  Data got(target.size());
  node.post([&] {
    return fi_read(node.ep.get(), got.data(), got.size(), nullptr, peer, address_of(target.data()),
                   key, nullptr);
  });
  node.success();
  cr_expect(got == target);
}
