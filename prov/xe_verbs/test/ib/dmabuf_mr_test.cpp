// Tests which device memory gets a dma-buf MR, and which refusals are cached, on made-up kernels.
#include "mr/dmabuf_mr.hpp"

#include <sys/mman.h>

#include <deque>

#include "../harness.hpp"
#include "common/bytes.hpp"
#include "gpu/buffer.hpp"
#include "gpu/device.hpp"
#include "gpu/query_pointer.hpp"
#include "tree.hpp"

using namespace xe;
using namespace xe::mr;
using namespace xe::test;

namespace {

class ScriptedNic final : public Registrar {
 public:
  Result<MrRef> register_dmabuf(int, size_t, uint64_t) override {
    ++calls;
    const int error = next.empty() ? otherwise : next.front();
    if (!next.empty()) next.pop_front();
    if (error != 0) return fail_call("ibv_reg_dmabuf_mr", error);
    return std::make_shared<const MrKeys>();
  }
  Result<MrRef> register_host(const Range&, Access) override { return fail(ENOSYS, "unused"); }
  topo::Check check_dmabuf() override { return {}; }
  Status try_transfer(gpu::Device&) override {
    ++trials;
    return trial_error != 0 ? fail_call("the trial", trial_error) : Status();
  }
  const topo::PciDevice& pci() const override { return place; }

  // `next` holds the errno of each coming call, and `otherwise` that of all later ones. Zero is
  // success.
  std::deque<int> next;
  int otherwise = 0;
  int calls = 0;
  int trial_error = 0;
  int trials = 0;
  topo::PciDevice place{"", "ice", {}};
};

// A DmabufMrCache on the given release of Linux, with one GPU module loaded.
struct Machine {
  explicit Machine(const char* release, const std::string& module = "xe",
                   const std::string& variables = "") {
    use_machine(variables);
    tree.write("/proc/sys/kernel/osrelease", release);
    tree.write("/sys/module/" + module + "/taint", "");
    cache.emplace(tree.root);
  }

  // Tries to register the memory. Returns "direct", or the cause of the failure.
  std::string try_register(const gpu::Span& memory, ScriptedNic& to) {
    const auto mr_ref = cache->acquire(to, memory.allocation);
    return mr_ref ? "direct" : mr_ref.error().cause;
  }
  std::string try_register(const gpu::Span& memory) { return try_register(memory, nic); }

  Tree tree;
  ScriptedNic nic;
  std::optional<DmabufMrCache> cache;
};

gpu::Buffer allocation(size_t device = 0) {
  return gpu::allocate_exportable(*gpu::devices()[device], kMiB).value();
}

gpu::Span foreign_buffer() {
  const UniqueFd fd(::memfd_create("foreign", 0));
  cr_assert_eq(::ftruncate(fd.get(), kMiB), 0);
  return gpu::adopt_dmabuf(fd.get(), nullptr, 0, kMiB).value();
}

}  // namespace

Test(dmabuf_mr, level_zero_memory_is_tried_on_an_old_kernel) {
  Machine machine("6.14.0");
  const gpu::Buffer buffer = allocation();
  for (int i = 0; i < 3; ++i) expect_phrase(machine.try_register(*buffer), "direct");
  cr_expect_eq(machine.nic.calls, 1);
}

Test(dmabuf_mr, a_refused_path_is_tried_once_and_explained) {
  Machine machine("6.18.2");
  machine.nic.otherwise = EINVAL;
  for (int i = 0; i < 5; ++i) {
    expect_phrase(machine.try_register(*allocation()), "Invalid argument): before Linux 6.19");
  }
  cr_expect_eq(machine.nic.calls, 2, "the first buffer and one probe, not %d", machine.nic.calls);
}

Test(dmabuf_mr, a_refusal_binds_one_nic_and_one_gpu) {
  Machine machine("6.19.0");
  machine.nic.next = {EOPNOTSUPP, EOPNOTSUPP};
  const gpu::Buffer buffer = allocation(0);
  expect_phrase(machine.try_register(*buffer), "the kernel refuses");
  ScriptedNic other;
  expect_phrase(machine.try_register(*buffer, other), "direct");
  expect_phrase(machine.try_register(*allocation(2)), "direct");
  expect_phrase(machine.try_register(*allocation(0)), "the kernel refuses");
}

Test(dmabuf_mr, a_shortage_is_not_remembered) {
  Machine machine("6.19.0");
  const gpu::Buffer buffer = allocation();
  for (const int shortage : {ENOMEM, EPERM, EMFILE, EAGAIN}) {
    machine.nic.next = {shortage};
    expect_phrase(machine.try_register(*buffer), "ibv_reg_dmabuf_mr");
  }
  cr_expect_eq(machine.nic.calls, 4);
  expect_phrase(machine.try_register(*buffer), "direct");
}

Test(dmabuf_mr, a_shortage_in_the_probe_settles_nothing) {
  Machine machine("6.19.0");
  machine.nic.next = {EINVAL, ENOMEM};
  expect_phrase(machine.try_register(*allocation()), "Invalid argument");
  expect_phrase(machine.try_register(*allocation()), "direct");
}

Test(dmabuf_mr, one_bad_buffer_is_tried_once_and_closes_no_path) {
  Machine machine("6.18.2");
  machine.nic.next = {EINVAL};
  const gpu::Buffer bad = allocation();
  for (int i = 0; i < 3; ++i) {
    cr_expect(machine.try_register(*bad) == "ibv_reg_dmabuf_mr: Invalid argument");
  }
  cr_expect_eq(machine.nic.calls, 2);
  machine.nic.next = {EINVAL, EINVAL};
  for (int i = 0; i < 2; ++i) {
    expect_phrase(machine.try_register(*allocation()), "Invalid argument");
  }
  expect_phrase(machine.try_register(*allocation()), "direct");
}

Test(dmabuf_mr, one_trial_transfer_decides_for_each_path) {
  Machine machine("6.19.0");
  machine.nic.trial_error = ENOMEM;
  expect_phrase(machine.try_register(*allocation(0)), "the trial");
  machine.nic.trial_error = 0;
  for (int i = 0; i < 3; ++i) expect_phrase(machine.try_register(*allocation(0)), "direct");
  machine.nic.trial_error = EIO;
  for (int i = 0; i < 3; ++i)
    expect_phrase(machine.try_register(*allocation(2)), "a trial transfer");
  cr_expect_eq(machine.nic.trials, 3);
}

namespace {

// Registers memory of a GPU on NUMA node 0 with a NIC under another host bridge.
std::string try_from_node(int numa_node, const std::string& variables) {
  Machine machine("6.19.0", "xe", variables);
  machine.tree.device("pci0000:10/0000:10:01.0/" + gpu::devices()[0]->info().pci_address, 0, "xe");
  machine.nic.place = machine.tree.nic("nic", "pci0000:f0/0000:f0:01.0/0000:f1:00.0", numa_node);
  return machine.try_register(*allocation());
}

}  // namespace

Test(dmabuf_mr, a_nic_on_the_gpus_numa_node_is_used) {
  expect_phrase(try_from_node(0, ""), "direct");
}

Test(dmabuf_mr, a_nic_on_another_numa_node_is_not) {
  expect_phrase(try_from_node(1, ""),
                "only in the same machine, which is beyond FI_XE_VERBS_P2P_DISTANCE");
}

Test(dmabuf_mr, the_distance_may_be_widened) {
  expect_phrase(try_from_node(1, "FI_XE_VERBS_P2P_DISTANCE=any"), "direct");
}

Test(dmabuf_mr, the_distance_may_be_narrowed) {
  expect_phrase(try_from_node(0, "FI_XE_VERBS_P2P_DISTANCE=switch"), "only on the same NUMA node");
}

Test(dmabuf_mr, mainline_i915_is_named) {
  Machine machine("6.19.0", "i915");
  machine.nic.otherwise = EOPNOTSUPP;
  expect_phrase(machine.try_register(*allocation()), "mainline i915");
  expect_phrase(machine.try_register(foreign_buffer()), "out of GPU memory (mainline i915");
}

Test(dmabuf_mr, a_foreign_buffer_is_not_tried_where_it_would_move) {
  Machine machine("6.18.2");
  expect_phrase(machine.try_register(*allocation()), "direct");
  expect_phrase(machine.try_register(foreign_buffer()), "out of GPU memory (before Linux 6.19");
  cr_expect_eq(machine.nic.calls, 1);
}

Test(dmabuf_mr, a_refused_foreign_buffer_closes_no_path) {
  Machine machine("6.19.0");
  machine.nic.next = {EINVAL};
  expect_phrase(machine.try_register(foreign_buffer()), "Invalid argument");
  expect_phrase(machine.try_register(foreign_buffer()), "direct");
  expect_phrase(machine.try_register(*allocation()), "direct");
}

Test(dmabuf_mr, always_registers_a_foreign_buffer_beside_a_refused_path) {
  Machine machine("6.12.0", "xe", "FI_XE_VERBS_DMABUF=always");
  machine.nic.next = {EINVAL, EINVAL};
  expect_phrase(machine.try_register(*allocation()), "the kernel refuses");
  expect_phrase(machine.try_register(foreign_buffer()), "direct");
}

Test(dmabuf_mr, an_integrated_gpu_has_no_memory_to_be_moved_out_of) {
  Machine machine("6.12.0", "i915", "XE_SIM_DEVICES=1 XE_SIM_TILES=1 XE_SIM_INTEGRATED=0");
  expect_phrase(machine.try_register(foreign_buffer()), "direct");
}

Test(dmabuf_mr, a_discrete_gpu_counts_behind_an_integrated_one) {
  Machine machine("6.12.0", "xe", "XE_SIM_TILES=1 XE_SIM_INTEGRATED=0");
  expect_phrase(machine.try_register(foreign_buffer()), "out of GPU memory");
}
