#include "analyzer/findings/oom/held_rows.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "analyzer/analyses/tuning.h"
#include "analyzer/base/groups.h"
#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/blame/places.h"

namespace vramtrace {

namespace {

constexpr size_t kMostPlaces = 3;

// In the order of Use.
constexpr std::array<std::pair<const char*, const char*>, 10> kUseNames = {{
    {"activations", "activations, which scale with the batch"},
    {"parameters", "parameters, which do not scale with the batch"},
    {"gradients", "gradients, as large as the trained parameters"},
    {"optimizer_state", "optimizer state, which grows with the parameters"},
    {"optimizer_temporaries", "the optimizer's temporaries"},
    {"autocast_copies", "autocast's cached copies of the weights"},
    {"earlier", "left from earlier steps or attempts"},
    {"loaded", "a loaded checkpoint"},
    {"other", "other tensors"},
    {"direct", "direct memory"},
}};

using Places = std::vector<std::pair<std::string, uint64_t>>;

Places layers_of(const trace::Records& records, const std::vector<const Held*>& all) {
  std::vector<LayerHolding> holdings;
  holdings.reserve(all.size());
  for (const Held* held : all)
    holdings.push_back({part_of_repeated_layer(records, held->layer), {held->bytes, held->blocks}});
  Places places;
  for (const LayerRow& row : fold_layers(records, holdings)) {
    // The layers of a Sequential have only numbers.
    const bool is_bare = row.name.find_first_not_of("0123456789*.") == std::string::npos;
    places.emplace_back(is_bare ? row.type : row.name, row.bytes);
  }
  return places;
}

// A tensor goes by its layer where it has one and is the model's own, and else by its line.
std::string where_of(const Process& process, std::vector<const Held*> all, uint64_t bytes) {
  const auto in_layers = std::ranges::stable_partition(
      all, [](const Held* held) { return held->layer == 0 || held->use >= Use::kEarlier; });
  Places places = layers_of(*process.records, {in_layers.begin(), in_layers.end()});
  all.erase(in_layers.begin(), in_layers.end());
  for (const Held* held : all) {
    const Site* library = held->use != Use::kEarlier ? held->blame->library_line() : nullptr;
    places.emplace_back(format_place(library != nullptr ? library : held->blame->site),
                        held->bytes);
  }
  Places sums;
  for (const Places& alike : group_by(std::move(places), [](auto& place) { return place.first; })) {
    sums.emplace_back(alike.front().first, 0);
    for (const auto& [name, part] : alike) sums.back().second += part;
  }
  std::ranges::stable_sort(sums, std::greater(), [](auto& place) { return place.second; });
  std::vector<std::string> texts;
  for (const auto& [name, part] : sums | std::views::take(kMostPlaces)) {
    if (ratio(part, bytes) < tuning::kScrapShare) break;
    const bool is_all = format_size(part) == format_size(bytes);
    texts.push_back(is_all ? name : fmt::format("{} {}", name, format_size(part)));
  }
  return join(texts, ", ");
}

}  // namespace

std::vector<HeldRow> held_rows(const Shortfall& shortfall) {
  const Oom& oom = shortfall.oom;
  const ledger::Balance& balance = oom.failures->balance;
  std::vector<HeldRow> rows;
  uint64_t unlisted = balance.live();
  for (size_t use = 0; use < kUseNames.size(); ++use) {
    std::vector<const Held*> all;
    uint64_t bytes = 0;
    for (const Held& held : shortfall.holdings.live()) {
      if (held.use != static_cast<Use>(use)) continue;
      all.push_back(&held);
      bytes += held.bytes;
    }
    unlisted = less_or_zero(unlisted, bytes);
    rows.push_back({kUseNames.at(use).first, kUseNames.at(use).second, bytes,
                    static_cast<Use>(use) == Use::kActivations,
                    where_of(*oom.process, all, bytes)});
  }
  rows[static_cast<size_t>(balance.tensor > 0 ? Use::kOther : Use::kDirect)].bytes += unlisted;
  rows.push_back({"cached", "cached, and not in use", balance.idle()});
  rows.push_back({"context", "the context, and unattributed",
                  less_or_zero(oom.own_bytes, balance.live() + balance.idle())});
  rows.push_back({"other_processes",
                  oom.is_owner_unknown ? "other processes, or unattributed" : "other processes",
                  oom.other_bytes});
  std::erase_if(rows, [](const HeldRow& row) { return row.bytes == 0; });
  std::ranges::stable_sort(rows, std::greater(), &HeldRow::bytes);
  return rows;
}

}  // namespace vramtrace
