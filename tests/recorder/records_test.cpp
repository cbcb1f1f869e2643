// The recorder's own encoders against the schema.
#include "preload/writer/records.h"

#include <gtest/gtest.h>

#include "proto/format.h"
#include "proto/trace.pb.h"

namespace vramtrace::preload {
namespace {

pb::Record parse(std::string_view bytes) {
  pb::Record parsed;
  EXPECT_TRUE(parsed.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())));
  return parsed;
}

template <typename... Args>
pb::Record round_trip(const Args&... args) {
  return parse(record::encode(args...));
}

TEST(Records, Process) {
  const auto got =
      round_trip(Identity{"run", "host", 1, 2, 3, {"a", "", "b"}, "/d", true, false, 4}).process();
  EXPECT_EQ(std::tuple(got.run_id(), got.host(), got.pid(), got.parent_pid(), got.start_unix_ns()),
            std::tuple("run", "host", 1U, 2U, 3U));
  EXPECT_EQ(std::vector(got.command().begin(), got.command().end()),
            (std::vector<std::string>{"a", "", "b"}));
  EXPECT_EQ(
      std::tuple(got.directory(), got.simulated(), got.native_tensor_stacks(), got.max_size()),
      std::tuple("/d", true, false, 4U));
}

TEST(Records, Definitions) {
  const auto string = round_trip(record::String{1, "text"}).string();
  EXPECT_EQ(std::tuple(string.id(), string.text()), std::tuple(1U, "text"));
  const auto module = round_trip(record::Module{1, "path", "id"}).module();
  EXPECT_EQ(std::tuple(module.id(), module.path(), module.build_id()),
            std::tuple(1U, "path", "id"));
  const auto frame = round_trip(1U, record::Frame{2, 3, 4, 5, 6, 7}).frame();
  EXPECT_EQ(std::tuple(frame.id(), frame.caller(), frame.file(), frame.function(), frame.line(),
                       frame.module(), frame.address()),
            std::tuple(1U, 2U, 3U, 4U, 5U, 6U, 7U));
  const auto stack = round_trip(1U, record::Stack{2, 3, 4, 5, 6, 7}).stack();
  EXPECT_EQ(std::tuple(stack.id(), stack.python(), stack.native(), stack.api(), stack.backward(),
                       stack.autograd_node(), stack.thread_origin()),
            std::tuple(1U, 2U, 3U, 4U, 5U, 6U, 7U));
}

TEST(Records, GpuZeroIsNotAMissingIndex) {
  const auto gpu = round_trip(record::Gpu{1, 0, "uuid", "name", 2}).gpu();
  EXPECT_EQ(std::tuple(gpu.device(), gpu.has_index(), gpu.uuid(), gpu.name(), gpu.total_bytes()),
            std::tuple(1U, true, "uuid", "name", 2U));
  EXPECT_FALSE(round_trip(record::Gpu{1}).gpu().has_index());
}

TEST(Records, Context) {
  const auto got = round_trip(record::Context{1,
                                              2,
                                              3,
                                              4,
                                              5,
                                              true,
                                              false,
                                              record::Context::Size::kEstimated,
                                              6,
                                              {{7, 8, 9}},
                                              true,
                                              "",
                                              false})
                       .context();
  EXPECT_EQ(std::tuple(got.id(), got.device(), got.time(), got.thread(), got.stack(), got.primary(),
                       got.discovered()),
            std::tuple(1U, 2U, 3U, 4U, 5U, true, false));
  EXPECT_EQ(std::tuple(got.size(), got.bytes(), got.choices_visible(), got.has_visible_devices(),
                       got.seen_by_cupti()),
            std::tuple(pb::Context::ESTIMATED, 6U, true, true, false));
  EXPECT_EQ(
      std::tuple(got.last_choice().device(), got.last_choice().stack(), got.last_choice().time()),
      std::tuple(7U, 8U, 9U));
}

TEST(Records, Incidents) {
  const auto init = round_trip(record::Init{1, 2, 3, 4, 5}).init();
  EXPECT_EQ(std::tuple(init.time(), init.stack(), init.result(), init.ancestor_init(), init.fork()),
            std::tuple(1U, 2U, 3, 4U, 5U));
  const auto failure = round_trip(record::Failure{1, 2, std::nullopt, {{3, 4}}}).failure();
  EXPECT_EQ(std::tuple(failure.id(), failure.device_used_bytes(), failure.has_process_bytes(),
                       failure.holders(0).pid(), failure.holders(0).bytes()),
            std::tuple(1U, 2U, false, 3U, 4U));
  const auto sharing =
      round_trip(record::Sharing{record::Sharing::Kind::kIpcExport, 1, 3, 4}).sharing();
  EXPECT_EQ(std::tuple(sharing.kind(), sharing.device(), sharing.peer_device(), sharing.stack()),
            std::tuple(pb::Sharing::IPC_EXPORT, 1U, 3U, 4U));
  const auto note = round_trip(record::Note{"text", true}).note();
  EXPECT_EQ(std::tuple(note.text(), note.recording_stopped()), std::tuple("text", true));
  EXPECT_TRUE(round_trip(record::Note{.ring_in_memory = true}).note().ring_in_memory());
  const auto exit = parse(record::EncodedExit(UINT64_MAX, 255).bytes()).exit();
  EXPECT_EQ(std::tuple(exit.time(), exit.status()), std::tuple(UINT64_MAX, 255));
}

TEST(Records, ABlockHoldsThemWithTextCutAtTheLimit) {
  std::string block;
  record::add_to_block(block, record::encode(record::Fact{"name", std::string(100'000, 'x')}));
  record::end_block(block, 7);
  pb::Records parsed;
  ASSERT_TRUE(parsed.ParseFromString(block));
  EXPECT_EQ(parsed.end_slot(), 7U);
  EXPECT_EQ(parsed.records(0).fact().name(), "name");
  EXPECT_EQ(parsed.records(0).fact().value().size(), format::kMaxStringBytes);
}

}  // namespace
}  // namespace vramtrace::preload
