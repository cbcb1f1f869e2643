#include <gtest/gtest.h>

#include "proto/event_codec.h"
#include "proto/quantity.h"
#include "proto/trace.pb.h"

namespace vramtrace {
namespace {

TEST(EventCodec, FollowsTheSchemaAndReadsBack) {
  const std::vector<Event> events = {
      {5'000, 0x7F0000000000, 512, 3, 9, 77, Op::kAlloc, detail_of(Memory::kDirect), 1},
      {8'000, 0, 40, 0, 0, 78, Op::kWorkCount, 0, 63},
      {9'000, 0, 0, 0, 0, 78, static_cast<Op>(16), 0xF1, 63, 1U << 15, 7, 70'000}};
  std::string message;
  encode_events(events, 12, message);

  pb::Events parsed;
  ASSERT_TRUE(parsed.ParseFromString(message));
  EXPECT_EQ(parsed.end_slot(), 12);
  EXPECT_EQ(parsed.code(0), 0x120);
  EXPECT_EQ(parsed.time_us(1), 3);
  EXPECT_EQ(parsed.amount(0), 512);

  std::vector<Event> decoded;
  EXPECT_EQ(decode_events(parsed.SerializeAsString(), decoded), 12);
  EXPECT_EQ(decoded, events);
  EXPECT_THROW(decode_events(message.substr(0, message.size() - 1), decoded), std::runtime_error);
}

TEST(Quantity, ReadsSizesAsPeopleTypeThem) {
  for (const char* text : {"2GiB", "2 GB", "2g", "2048M", "2147483648"}) {
    EXPECT_EQ(parse_size(text), uint64_t{2} << 30) << text;
  }
  EXPECT_EQ(parse_size("1.5G"), uint64_t{3} << 29);
  for (const char* text : {"", "GiB", "-1G", "2 apples", "1e30G"}) {
    EXPECT_THROW(parse_size(text), std::invalid_argument) << text;
  }
}

}  // namespace
}  // namespace vramtrace
