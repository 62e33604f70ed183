// Tests the matcher against the simplest model of MPI's rules: two lists that are searched from the
// front.
#include "rdm/matcher.hpp"

#include <criterion/criterion.h>

#include <algorithm>
#include <deque>
#include <list>
#include <random>

using namespace xe::rdm;

namespace {

struct Posted {
  Receive* receive;
  SourceQueues* source;
  bool tagged;
};

bool matches(const Posted& posted, const Unexpected& message) {
  return (posted.source == nullptr || posted.source == message.source) &&
         posted.tagged == ((message.header.flags & xe::wire::kTagged) != 0) &&
         ((posted.receive->wanted_tag ^ message.header.tag) & ~posted.receive->ignore) == 0;
}

void run(uint32_t seed) {
  std::mt19937 random(seed);
  std::deque<Receive> receives;
  std::deque<Unexpected> messages;
  std::array<SourceQueues, 3> sources;
  Matcher matcher;
  std::list<Posted> posted;
  std::list<Unexpected*> waiting;
  const uint32_t tags = 4 << (seed % 6);
  for (int step = 0; step < 3000; ++step) {
    SourceQueues* source = &sources[random() % sources.size()];
    const bool tagged = random() % 16 != 0;
    const uint64_t tag = tagged ? random() % tags : 0;
    // Long runs of one side grow the queues until they are indexed.
    const bool posts = (step / 300 % 2 == 0) == (random() % 8 != 0);
    if (posts) {
      Receive& receive = receives.emplace_back();
      receive.wanted_tag = tag;
      receive.ignore = seed % 2 == 0 || random() % 50 != 0 ? 1 : random() % tags;
      const Posted entry{&receive, random() % 4 == 0 ? nullptr : source, tagged};
      const auto expected = std::find_if(waiting.begin(), waiting.end(), [&](Unexpected* message) {
        return matches(entry, *message);
      });
      Unexpected* found = matcher.find_message(entry.source, tagged, tag, receive.ignore);
      cr_assert_eq(found, expected == waiting.end() ? nullptr : *expected, "seed %u, step %d", seed,
                   step);
      if (found != nullptr) {
        matcher.remove(*found);
        waiting.erase(expected);
      } else {
        matcher.post(receive, matcher.posted(entry.source, tagged));
        posted.push_back(entry);
      }
    } else if (!posted.empty() && random() % 20 == 0) {
      const auto cancelled = std::next(posted.begin(), random() % posted.size());
      matcher.posted(cancelled->source, cancelled->tagged).remove(*cancelled->receive);
      posted.erase(cancelled);
    } else {
      Unexpected& message = messages.emplace_back();
      message.header = {.flags = tagged ? xe::wire::kTagged : uint8_t{0}, .tag = tag};
      message.source = source;
      const auto expected = std::find_if(posted.begin(), posted.end(), [&](const Posted& entry) {
        return matches(entry, message);
      });
      if (PostedQueue* first = matcher.find_first(*source, tagged, tag)) {
        cr_assert(expected != posted.end() && &first->front() == expected->receive,
                  "seed %u, step %d", seed, step);
      }
      const auto [found, queue] = matcher.find_receive(*source, tagged, tag);
      cr_assert_eq(found, expected == posted.end() ? nullptr : expected->receive,
                   "seed %u, step %d", seed, step);
      if (found != nullptr) {
        queue->remove(*found);
        posted.erase(expected);
      } else {
        matcher.keep(message);
        waiting.push_back(&message);
      }
    }
  }
}

}  // namespace

Test(matcher, agrees_with_two_lists) {
  for (uint32_t seed = 0; seed < 24; ++seed) run(seed);
}

// An any-source probe indexes the queue of all unexpected messages. If many have one tag and are
// then received by source, each removal walks their whole bucket.
Test(matcher, drops_an_index_that_makes_removal_slow) {
  std::deque<Unexpected> messages(1000);
  TagQueue<Unexpected, AllSourcesTag> queue;
  for (Unexpected& message : messages) queue.push(message);
  for (int i = 0; i < 3; ++i) cr_assert(queue.find(1, 0) == nullptr);
  for (size_t i = 0; i < 100; ++i) queue.remove(messages[i]);
  cr_expect(queue.is_indexed());
  for (size_t i = 900; i < 910; ++i) queue.remove(messages[i]);
  cr_expect(!queue.is_indexed() && queue.find(0, 0) == &messages[100]);
}
