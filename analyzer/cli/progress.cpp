#include "analyzer/cli/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "analyzer/reports/terminal/layout.h"

namespace vramtrace {

ProgressBar::~ProgressBar() {
  if (drawn_) std::fputs("\r\x1b[K", stderr);
}

void ProgressBar::show(double done) {
  constexpr size_t kBarCells = 30;
  const std::lock_guard lock(mutex_);
  if (Clock::now() < next_) return;
  next_ = Clock::now() + std::chrono::milliseconds(100);
  const Terminal terminal = terminal_of(STDERR_FILENO);
  // A job in the background must not draw over its shell's prompt.
  if (!terminal.interactive || tcgetpgrp(STDERR_FILENO) != getpgrp()) return;
  done = std::clamp(done, 0.0, 1.0);
  const std::string text =
      fmt::format("vramtrace: {} {:3.0f}% {}", label_, done * 100, gauge(done, kBarCells));
  const size_t room = terminal.columns > 0 ? terminal.columns - 1 : text.size();
  std::fprintf(stderr, "\r%s\x1b[K", text.substr(0, room).c_str());
  drawn_ = true;
}

Job load_with_progress(const std::vector<std::string>& paths, LoadOptions options) {
  ProgressBar bar("reading");
  options.on_progress = [&](double done) { bar.show(done); };
  return load_job(paths, options);
}

}  // namespace vramtrace
