#include "tests/html/browser.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <nlohmann/json.hpp>

namespace vramtrace::test {

namespace {

using nlohmann::json;

std::string all_matching(const std::string& selector) {
  return "[...document.querySelectorAll(" + json(selector).dump() + ")]";
}

Arguments chromium_command(const std::string& profile) {
  const char* chosen = std::getenv("VRAMTRACE_CHROMIUM");
  return {chosen != nullptr ? chosen : "chromium", "--headless", "--remote-debugging-pipe",
          "--user-data-dir=" + profile, "--window-size=1280,1600", "--disable-gpu",
          // The sandbox refuses to run as root, and a container's /dev/shm is small.
          "--no-sandbox", "--disable-dev-shm-usage", "--no-first-run", "--disable-extensions",
          "--disable-background-networking", "--disable-component-update", "--disable-sync",
          "--disable-breakpad", "--no-pings", "--no-proxy-server",
          "--host-resolver-rules=MAP * ~NOTFOUND", "about:blank"};
}

}  // namespace

void BrowserTest::SetUpTestSuite() {
  if (built_with_conda() && std::getenv("VRAMTRACE_CHROMIUM") == nullptr &&
      Scratch().run({"sh", "-c", "command -v chromium"}).status != 0) {
    GTEST_SKIP() << "needs Chromium, which takes root to install; VRAMTRACE_CHROMIUM can name one";
  }
}

Browser::Browser() {
  std::signal(SIGPIPE, SIG_IGN);
  std::array<int, 2> commands{};
  std::array<int, 2> replies{};
  if (pipe2(commands.data(), O_CLOEXEC) != 0 || pipe2(replies.data(), O_CLOEXEC) != 0) {
    throw std::runtime_error("cannot make pipes for Chromium");
  }
  Arguments command = chromium_command(profile_ / "data");
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  const std::string log = profile_ / "log";
  child_ = fork();
  if (child_ == 0) {
    // Chromium reads descriptor 3 and writes 4. The pipes may have those numbers the other way.
    const int in = fcntl(commands[0], F_DUPFD_CLOEXEC, 10);
    const int out = fcntl(replies[1], F_DUPFD_CLOEXEC, 10);
    dup2(::open(log.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), STDERR_FILENO);
    dup2(in, 3);
    dup2(out, 4);
    execvp(words[0], words.data());
    perror(words[0]);
    _exit(127);
  }
  close(commands[0]);
  close(replies[1]);
  commands_ = fdopen(commands[1], "w");
  replies_ = fdopen(replies[0], "r");
  const json target = call("Target.createTarget", {{"url", "about:blank"}})["targetId"];
  session_ = call("Target.attachToTarget", {{"targetId", target}, {"flatten", true}})["sessionId"];
  for (const char* method : {"Page.enable", "Runtime.enable", "Log.enable", "Network.enable"}) {
    call(method, json::object());
  }
}

// Chromium ends when its pipe closes.
Browser::~Browser() {
  std::fclose(commands_);
  std::fclose(replies_);
  waitpid(child_, nullptr, 0);
}

json Browser::receive() {
  std::string text;
  for (int letter = 0; (letter = std::fgetc(replies_)) != 0; text += static_cast<char>(letter)) {
    if (letter != EOF) continue;
    throw std::runtime_error(
        "Chromium is missing or has ended. scripts/test installs Debian's; elsewhere, set "
        "VRAMTRACE_CHROMIUM to a Chrome or Chromium that is not a snap. It said: " +
        read_file(profile_ / "log"));
  }
  json message = json::parse(text);
  const std::string event = message.value("method", "");
  loaded_ |= event == "Page.loadEventFired";
  const bool is_request = event == "Network.requestWillBeSent" &&
                          message["params"]["request"]["url"] != url_ &&
                          message["params"]["request"]["url"] != "data:,";
  if (is_request || event == "Runtime.exceptionThrown" || event == "Runtime.consoleAPICalled" ||
      event == "Log.entryAdded") {
    complaints_.push_back(text);
  }
  if (event == "Page.javascriptDialogOpening") throw std::runtime_error("a dialog opened: " + text);
  return message;
}

json Browser::call(const std::string& method, const json& parameters) {
  json command = {{"id", ++last_id_}, {"method", method}, {"params", parameters}};
  if (!session_.empty()) command["sessionId"] = session_;
  const std::string text = command.dump();
  std::fwrite(text.c_str(), 1, text.size() + 1, commands_);
  std::fflush(commands_);
  for (;;) {
    json reply = receive();
    if (reply.value("id", 0) != last_id_) continue;
    if (reply.contains("error") || reply["result"].contains("exceptionDetails")) {
      throw std::runtime_error(text + " failed: " + reply.dump());
    }
    return reply["result"];
  }
}

void Browser::open(const std::string& path) {
  url_ = "file://" + path;
  loaded_ = false;
  call("Page.navigate", {{"url", url_}});
  while (!loaded_ || evaluate("location.href + document.readyState") != url_ + "complete")
    receive();
}

void Browser::prefer_dark() {
  const json feature = {{"name", "prefers-color-scheme"}, {"value", "dark"}};
  call("Emulation.setEmulatedMedia", {{"features", json::array({feature})}});
}

std::string Browser::evaluate(const std::string& expression) {
  return call("Runtime.evaluate",
              {{"expression", "(async () => String(await (" + expression + ")))()"},
               {"awaitPromise", true}})["result"]["value"];
}

std::string Browser::text(const std::string& selector) {
  return evaluate(all_matching(selector) + ".map((one) => one.textContent.trim()).join('|')");
}

int Browser::count(const std::string& selector) {
  return std::stoi(evaluate(all_matching(selector) + ".length"));
}

void Browser::mouse(const char* type, const std::string& selector, double across, bool is_down) {
  const json box =
      json::parse(evaluate("((one) => (one.scrollIntoView({block: 'nearest'}), "
                           "JSON.stringify(one.getBoundingClientRect())))(" +
                           all_matching(selector) + "[0])"));
  const bool hovers = !is_down && std::string_view(type) == "mouseMoved";
  call("Input.dispatchMouseEvent",
       {{"type", type},
        {"x", box["x"].get<double>() + box["width"].get<double>() * across},
        {"y", box["y"].get<double>() + box["height"].get<double>() / 2},
        {"button", hovers ? "none" : "left"},
        {"buttons", is_down ? 1 : 0},
        {"clickCount", 1}});
}

void Browser::hover(const std::string& selector, double across) {
  mouse("mouseMoved", selector, across, false);
}

void Browser::drag(const std::string& selector, double from, double to) {
  mouse("mousePressed", selector, from, true);
  if (to != from) mouse("mouseMoved", selector, to, true);
  mouse("mouseReleased", selector, to, false);
}

void Browser::press(const std::string& key) {
  json event = {{"type", "keyDown"}, {"key", key}};
  // The browser's own actions go by these.
  if (key == "Enter") event["text"] = "\r";
  if (key == "Tab") event["windowsVirtualKeyCode"] = 9;
  call("Input.dispatchKeyEvent", event);
  call("Input.dispatchKeyEvent", {{"type", "keyUp"}, {"key", key}});
}

void Browser::focus(const std::string& selector) {
  evaluate(all_matching(selector) + "[0].focus()");
}

const std::vector<std::string>& Browser::complaints() {
  evaluate("new Promise(requestAnimationFrame)");
  return complaints_;
}

}  // namespace vramtrace::test
