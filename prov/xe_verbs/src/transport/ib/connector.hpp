// Runs an endpoint's handshakes, on the async thread, and owns the channels that come of them.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "transport/ib/channel.hpp"
#include "transport/ib/datagrams.hpp"
#include "transport/ib/handshake.hpp"

namespace xe::ib {

// Its state is touched only on the async thread or between callbacks; the news has its own lock.
class Connector {
 public:
  // For the polling thread. `made` tells that a channel has its queue pairs.
  struct News {
    enum class Kind { made, opened, ended };
    Kind kind;
    Channel* channel;
    Error why{};
  };

  explicit Connector(Commons& commons) : commons_(commons) {}
  ~Connector() { stop(); }

  // Completes `self`, and answers to it from then on.
  Status start(wire::Address& self);

  // The peer's channel: a new one, unless the peer has called first.
  Result<Channel*> call(const wire::Address& address);

  // A packet has come over a channel that was not known to be open.
  void confirm(const Channel& channel);

  // Sends the channel's notice, refuses the peer from now on, and no longer touches the channel.
  void forget(const Channel& channel);

  std::vector<News> take_news();

  // On the async thread, now and then: makes good a notification that failed.
  void look() { datagrams_.poll(); }

  // While the link is destroyed: first no more answers, then a last word to each peer that has not
  // had its goodbye.
  void stop();
  void send_last_words();

 private:
  struct Peer {
    Channel channel;
    Handshake handshake;
    Offer offer{};              // Of no rails until the channel is prepared.
    Destination destination{};  // Kept only while the handshake is under way.
    std::string obstacle{};     // Why the last greeting was not sent.

    bool is_prepared() const { return offer.rail_count > 0; }
  };

  Result<Peer*> add_peer(const wire::Address& address);
  Status prepare(Peer& peer);
  void receive(const Datagrams::Arrival& arrival);
  void turn_away(const Datagrams::Arrival& arrival, const Envelope& envelope, Refusal why);
  void advance(Peer& peer, const Greeting& greeting);
  void follow(Peer& peer, const Handshake::Step& step);
  void send(Peer& peer, Stage stage, Refusal why = Refusal::gave_up);
  void keep_time();
  void report(News news);

  Commons& commons_;
  wire::Address self_;
  std::map<uint64_t, std::unique_ptr<Peer>> peers_;
  size_t prepared_ = 0;
  std::deque<Peer*> under_way_;
  std::mutex news_mutex_;
  std::vector<News> news_;
  Datagrams datagrams_;
  AsyncHandler clock_;  // Runs while under_way_ is not empty.
};

}  // namespace xe::ib
