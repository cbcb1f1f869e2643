// Every number that a verdict turns on, with its reason. None knows a program's name or size. Where
// a rule says "most" or "half", it compares with twice the part and needs no number here.
#pragma once

#include <cstdint>

#include "analyzer/base/numbers.h"

namespace vramtrace::tuning {

// Counts.

// Set-up code runs a line two or three times; a loop runs it more.
inline constexpr uint64_t kLoopTurns = 4;
// Beyond chance, and within a short trial run.
inline constexpr uint64_t kOften = 8;
// More times than a job does anything as a matter of set-up, warm-up or search.
inline constexpr uint64_t kMany = 10;
// What happens in fewer than one step of this many belongs to the epoch, and costs little.
inline constexpr uint64_t kStepsPerHabit = 4;
// Fewer calls are a last synchronise or a copy of the result; more are work.
inline constexpr uint64_t kCallsOfRealWork = 20;
// The launches of one step of a large model.
inline constexpr uint64_t kCallsOfLargeStep = 2000;

// Sizes.

// The least leak that is worth a warning: about a fifth of a context.
inline constexpr uint64_t kLeakBytes = 64 * kMebibyte;
// The least idle or misplaced memory that is: about one context.
inline constexpr uint64_t kWasteBytes = 256 * kMebibyte;
// Idle memory that PyTorch gives back by itself, when it needs the room, gets a note from here.
inline constexpr uint64_t kHarmlessWasteBytes = 1024 * kMebibyte;
// A part of the memory or the time that is large enough to be named as a cause.
inline constexpr double kCauseShare = 0.1;
// Sizes within this of each other are copies: the allocator rounds, and a first call takes more.
inline constexpr double kSizeTolerance = 0.1;

// Contexts.

// Filling a tensor, a barrier, and reading the result.
inline constexpr uint64_t kTrivialKernels = 4;
// A GPU is the home of a process when it has this many times another's work,
inline constexpr uint64_t kHomeWorkRatio = 5;
// the other is hardly used at this ratio,
inline constexpr uint64_t kMinorWorkRatio = 10;
// and steady work on another rank's GPU is an accident at this one.
inline constexpr uint64_t kTrickleWorkRatio = 20;
// No probe of a GPU takes this long.
inline constexpr uint64_t kLongIdleNs = 30'000'000'000;

// Growth.

// A block has outlived its kind at this many times their usual life. Requests vary by less.
inline constexpr double kOutlives = 1.5;
// A loop has gone on without a leak after this part of the leak's own length.
inline constexpr double kPlateauShare = 1.0 / 6;
// What follows a loop is a phase of its own, which may use the loop's results, from this part.
inline constexpr double kPhaseShare = 1.0 / 3;
// A call's result is a tensor or two. With its graph, something of every layer stays too.
inline constexpr uint64_t kGraphTensors = 3;
// A leak of this part of a GPU is an error, and a model must have it of a finding to be blamed.
inline constexpr double kLargeShare = 0.25;

// Running out of memory.

// A handler that logs, or saves a checkpoint, allocates a little on the way out.
inline constexpr uint64_t kAllocationsOfHandler = 50;
// Every cache has scraps up to this part of the memory.
inline constexpr double kScrapShare = 0.02;
// Drivers keep up to this much of a GPU for themselves, and up to this part of a small one.
inline constexpr uint64_t kDriverReserveBytes = 1024 * kMebibyte;
inline constexpr double kDriverReserveShare = 1.0 / 16;
// What a context is taken to need when there was no room to measure it.
inline constexpr uint64_t kContextBytes = 300 * kMebibyte;

// Growth that no allocation shows.

// No design needs this many streams, modules or graphs from one line. A tenth of it is a note.
inline constexpr uint64_t kTooManyHandles = 1000;
// A benchmark keeps two events for each of its rounds.
inline constexpr uint64_t kTooManyEvents = 10'000;
// NVML's utilisation covers up to this long, so an earlier reading may be of what came before a
// loop.
inline constexpr uint64_t kUtilisationLagNs = 1'000'000'000;

// Remedies.

// The allocator's cache wastes about this part of what comes and goes in a step.
inline constexpr double kSlackShare = 0.1;
// A convolution that had not run is guessed to save this part of what the earlier ones did, since
// images mostly get smaller.
inline constexpr double kLaterStageShare = 0.5;
// A layer is at most this many times as wide inside as what it passes on.
inline constexpr uint64_t kWidestInLayer = 8;
// Batches of varying length differ by less. One that takes this many times the usual is an outlier.
inline constexpr double kOutlierRatio = 2;
// A job that needs its batch divided by more has something else wrong with it.
inline constexpr uint64_t kMostDivisor = 64;
// The bytes of a weight in four bits, with its scales and the layers that stay as they are.
inline constexpr double kQuantizedBytes = 0.7;

// Imbalance.

// A GPU is as good as empty below this part.
inline constexpr double kEmptyShare = 0.01;
// DataParallel's first GPU has up to about twice the load of the others by design.
inline constexpr double kUnevenRatio = 2.5;
// A split that somebody chose, or a cache against its use, is out of proportion from here.
inline constexpr double kLopsidedRatio = 4;
// Data is to blame for an uneven load, and not DataParallel itself, from this part of it.
inline constexpr double kDataShare = 0.2;

// Idle cache.

// Smaller pinned blocks are a loader's batches, and PyTorch's own.
inline constexpr uint64_t kStagingBytes = 8 * kMebibyte;

// Churn.

// A program with no cache of its own frees in its loop as a matter of course.
inline constexpr uint64_t kPlainReleases = 200;
// Each retry of PyTorch's empties its cache. It does so once or twice as a job warms up.
inline constexpr uint64_t kCacheRetries = 3;
// Taking memory is costly from this long in all, and this long a call: faster calls hit a pool.
inline constexpr uint64_t kCostlyNs = 1'000'000'000;
inline constexpr uint64_t kCostlyCallNs = 100'000;

// Stalls.

// Every loop leaves its GPU idle for a part of the time. This part is worth a fix.
inline constexpr double kIdleShare = 0.3;
// A pause in this part of the steps is the line's own.
inline constexpr double kEveryStepShare = 0.75;
// A loader with this many workers, all too slow, delivers that many batches and then pauses.
inline constexpr uint64_t kStepsPerGap = 16;
// A busy machine's scheduler seldom keeps a process waiting this long.
inline constexpr uint64_t kBeyondSchedulingNs = 60'000'000;
// After a wait the GPU is idle until the next launch reaches it. An estimate, not a measurement.
inline constexpr uint64_t kRefillNs = 20'000;
// Waits that cost less of a loop than this are not worth changing the code for.
inline constexpr double kWaitCostShare = 0.01;

}  // namespace vramtrace::tuning
