// Drives headless Chromium over its DevTools pipe, with real mouse and key events.
#pragma once

#include <gtest/gtest.h>
#include <sys/types.h>

#include <cstdio>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "tests/support/command.h"

namespace vramtrace::test {

// Every method throws std::runtime_error when it cannot do its work.
class Browser {
 public:
  // Runs $VRAMTRACE_CHROMIUM, or else `chromium`.
  Browser();
  ~Browser();
  Browser(const Browser&) = delete;
  Browser& operator=(const Browser&) = delete;

  void open(const std::string& path);
  void prefer_dark();

  // The value of a JavaScript expression, as a string.
  std::string evaluate(const std::string& expression);
  // Of every element that matches, joined by "|".
  std::string text(const std::string& selector);
  int count(const std::string& selector);

  // `across` is a share of the element's width.
  void hover(const std::string& selector, double across);
  void click(const std::string& selector, double across = 0.5) { drag(selector, across, across); }
  void drag(const std::string& selector, double from, double to);
  void press(const std::string& key);
  void focus(const std::string& selector);

  // Console messages, uncaught exceptions, dialogs, and requests for anything but the page.
  const std::vector<std::string>& complaints();

 private:
  nlohmann::json call(const std::string& method, const nlohmann::json& parameters);
  nlohmann::json receive();
  void mouse(const char* type, const std::string& selector, double across, bool is_down);

  Scratch profile_;
  pid_t child_ = -1;
  std::FILE* commands_ = nullptr;
  std::FILE* replies_ = nullptr;
  int last_id_ = 0;
  std::string session_;
  std::string url_;
  bool loaded_ = false;
  std::vector<std::string> complaints_;
};

// The base of fixtures that hold a Browser.
class BrowserTest : public testing::Test {
 public:
  static void SetUpTestSuite();
};

}  // namespace vramtrace::test
