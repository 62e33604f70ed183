// All that the table of calls refers to.
#pragma once

#include "request/completion.hpp"
#include "request/deferred.hpp"
#include "request/tracker.hpp"
#include "runtime/progress.hpp"
#include "runtime/settings.hpp"
#include "strategy/collectives.hpp"
#include "strategy/lifecycle.hpp"
#include "strategy/local.hpp"
#include "strategy/messages.hpp"
#include "strategy/partitioned.hpp"
#include "strategy/reductions.hpp"
#include "strategy/self.hpp"
#include "strategy/shared_memory.hpp"
#include "strategy/windows.hpp"
