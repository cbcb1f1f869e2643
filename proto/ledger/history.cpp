#include "proto/ledger/history.h"

#include <algorithm>

namespace vramtrace::ledger {

namespace {

void absorb(Span& span, const Span& later) {
  span = {later.last, std::min(span.floor, later.floor), std::max(span.top, later.top)};
}

void halve(StackTotals& totals) {
  std::vector<Span>& spans = totals.history;
  for (size_t at = 0; at < spans.size() / 2; ++at) {
    spans[at] = spans[2 * at];
    absorb(spans[at], spans[2 * at + 1]);
  }
  spans.resize(spans.size() / 2);
  totals.span_allocations *= 2;
}

bool is_level(const std::vector<Span>& spans) {
  return std::ranges::all_of(spans,
                             [&](const Span& span) { return span.floor == spans.back().floor; });
}

void absorb(Point& point, const Point& later) {
  if (later.peak.live() > point.peak.live()) {
    point.time_ns = later.time_ns;
    point.peak = later.peak;
  }
  point.min_live = std::min(point.min_live, later.min_live);
  point.max_total = std::max(point.max_total, later.max_total);
  point.min_idle = std::min(point.min_idle, later.min_idle);
  point.work += later.work;
  point.utilisation_sum += later.utilisation_sum;
  point.utilisation_samples += later.utilisation_samples;
  point.max_device_bytes = std::max(point.max_device_bytes, later.max_device_bytes);
  point.last_live = later.last_live;
  point.last_total = later.last_total;
}

bool covers(const Timeline& timeline, const Point& point, uint64_t time_ns) {
  return point.time_ns >> timeline.shift >= time_ns >> timeline.shift;
}

void thin(Timeline& timeline) {
  std::vector<Point>& points = timeline.points;
  while (points.size() > kMaxPoints / 4 * 3) {
    timeline.shift = std::min(timeline.shift + 1, 63U);
    size_t kept = 0;
    for (size_t at = 1; at < points.size(); ++at) {
      if (covers(timeline, points[kept], points[at].time_ns)) {
        absorb(points[kept], points[at]);
      } else {
        points[++kept] = points[at];
      }
    }
    points.resize(kept + 1);
  }
}

}  // namespace

void add_to_history(StackTotals& totals, uint64_t before, const Moment& now, bool is_crowded) {
  const Span span{.last = now, .floor = before, .top = totals.live.bytes};
  std::vector<Span>& spans = totals.history;
  if (!spans.empty() && totals.last_span_allocations < totals.span_allocations) {
    absorb(spans.back(), span);
    ++totals.last_span_allocations;
    return;
  }
  if (spans.size() == kMaxSpans || (is_crowded && spans.size() == kLevelSpans &&
                                    before == spans.back().floor && is_level(spans))) {
    halve(totals);
  }
  if (spans.size() == spans.capacity())
    spans.reserve(std::clamp<size_t>(spans.size() * 2, 1, kMaxSpans));
  spans.push_back(span);
  totals.last_span_allocations = 1;
}

Point& add_to_timeline(Timeline& timeline, const Balance& balance, const Moment& now) {
  std::vector<Point>& points = timeline.points;
  if (points.size() == kMaxPoints) thin(timeline);
  if (points.empty() || !covers(timeline, points.back(), now.time_ns)) {
    points.push_back({.time_ns = now.time_ns,
                      .peak = balance,
                      .min_live = UINT64_MAX,
                      .min_idle = UINT64_MAX,
                      .call_count = now.call_count});
  }
  Point& point = points.back();
  point.last_live = balance.live();
  point.last_total = balance.total();
  if (point.last_live > point.peak.live()) {
    point.time_ns = now.time_ns;
    point.peak = balance;
  }
  point.min_live = std::min(point.min_live, point.last_live);
  point.max_total = std::max(point.max_total, point.last_total);
  point.min_idle = std::min(point.min_idle, balance.idle());
  return point;
}

}  // namespace vramtrace::ledger
