#include "memory/migration.hpp"

#include <sys/mman.h>

#include <csignal>

#include "core/state.hpp"

namespace xe::sim {
namespace {

// A fixed table, because the handler may neither lock nor allocate. What does not fit stays put.
struct Slot {
  std::atomic<void*> base = nullptr;
  std::atomic<size_t> size = 0;
};
constinit Slot slots[1024];
constinit struct sigaction earlier {};

void on_fault(int number, siginfo_t* fault, void* context) {
  for (const Slot& slot : slots) {
    void* base = slot.base;
    if (base && address_of(fault->si_addr) - address_of(base) < slot.size) {
      mprotect(base, slot.size, PROT_READ | PROT_WRITE);
      return;
    }
  }
  // Not ours: step aside for good, so that two handlers cannot pass a crash to and fro.
  sigaction(SIGSEGV, &earlier, nullptr);
  if (earlier.sa_flags & SA_SIGINFO) earlier.sa_sigaction(number, fault, context);
}

// Checked each time, since the application may have installed a handler since.
void install_handler() {
  struct sigaction ours {};
  struct sigaction found {};
  ours.sa_sigaction = on_fault;
  ours.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &ours, &found);
  if (found.sa_sigaction != on_fault) earlier = found;
}

Slot* slot_of(const void* base) {
  for (Slot& slot : slots) {
    if (slot.base == base) return &slot;
  }
  return nullptr;
}

}  // namespace

void migrate_to_device(void* base, size_t size) {
  Slot* slot = slot_of(base);
  if (!slot) slot = slot_of(nullptr);
  if (!slot) return;
  slot->size = size;
  slot->base = base;
  install_handler();
  mprotect(base, size, PROT_NONE);
}

void forget_migration(void* base) {
  if (Slot* slot = slot_of(base)) slot->base = nullptr;
}

}  // namespace xe::sim
