#include "analyzer/blame/stores.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace vramtrace {
namespace {

TEST(Stores, KnowsTheWaysToAddToAVariable) {
  for (const char* line :
       {"kept.append(x)", "kept += [x]", "kept[step] = x", "kept[a[0]].extend(x)",
        "kept = torch.cat([kept, x])", "kept.setdefault(k, []).append(x)", "kept.setdefault(k, x)",
        "x.register_hook(kept.append)", "heapq.heappush(kept, (score, x))", "if ok: kept.add(x)",
        "kept.append((x, y.item()))", "kept.append(x)  # kept.append(x.item())"}) {
    EXPECT_EQ(store_in(line, {"kept"}), Store::kAdds) << line;
  }
}

TEST(Stores, KnowsTheLessPlainWays) {
  for (const auto& [line, store] : std::initializer_list<std::pair<const char*, Store>>{
           {"kept, other = f(x, (kept, other))", Store::kAdds},
           {"out, (other, kept) = f(x, kept)", Store::kAdds},
           {"kept.mul_(0.9).add_(x)", Store::kAdds},
           {"kept = [f(x) for x in y]", Store::kCollects},
           {"kept = {k: [] for k in y}", Store::kAssigns},
           {"kept, other = f(x)", Store::kAssigns},
           {"other = kept[k]", Store::kAliases},
           {"add = kept.append", Store::kAliases},
           {"f(kept, x)", Store::kHandsOver}}) {
    EXPECT_EQ(store_in(line, {"kept"}), store) << line;
  }
}

TEST(Stores, KnowsWhatMakesAVariableLocal) {
  EXPECT_TRUE(rebinds("other, kept = f()", "kept"));
  EXPECT_TRUE(rebinds("kept: list = []", "kept"));
  for (const char* line : {"kept[0] = x", "self.kept = x", "f(kept=x)", "x = kept", "kept == x"})
    EXPECT_FALSE(rebinds(line, "kept")) << line;
}

TEST(Stores, PassesOverLinesThatStoreNoTensorThere) {
  for (const char* line :
       {"kept.append(x.item())", "kept += float(x)", "kept = []", "unkept.append(x)", "kept.pop()",
        "other.kept.append(x)", "# kept.append(x)", "print('kept.append(x)')",
        "if kept[0] == x:", "f(kept=x)", "kept[", "kept.", "kept.get(", "kept",
        "def f(kept, x):", "other[kept] = x", "len(kept)"}) {
    EXPECT_EQ(store_in(line, {"kept"}), Store::kNone) << line;
  }
}

TEST(Stores, FollowsAnAttributeAndItsKeys) {
  const Target target{"history", true, {"val"}};
  EXPECT_EQ(store_in("self.history['val'].append(loss)", target), Store::kAdds);
  EXPECT_EQ(store_in("self.history[split].append(loss)", target), Store::kAdds);
  EXPECT_EQ(store_in("self.history[\"train\"].append(loss)", target), Store::kNone);
  EXPECT_EQ(store_in("history['val'].append(loss)", target), Store::kNone);
}

TEST(Stores, NamesWhatALineAssigns) {
  EXPECT_THAT(names_assigned("loss, self.out = f(x=1)"), testing::ElementsAre("loss", "out"));
  EXPECT_THAT(names_assigned("f(x=1)"), testing::IsEmpty());
}

}  // namespace
}  // namespace vramtrace
