#include "tests/html/jobs.h"

#include <stdexcept>

namespace vramtrace::test {

void train(TraceBuilder& builder, uint16_t device, int steps, uint32_t layers) {
  if (device != 0) builder.open_context(0, builder.line(kStrayLine));
  const uint32_t weights = builder.line(kWeightsLine);
  const uint32_t leak = builder.line(kLeakLine);
  builder.open_context(device, weights);
  for (int block = 0; block < 4; ++block) builder.allocate(weights, 100 * kMiB, device);
  std::vector<uint32_t> stacks;
  stacks.reserve(layers);
  for (uint32_t layer = 0; layer < layers; ++layer) {
    stacks.push_back(
        builder.model_call(15, {{"/job/model.py", kFirstLayerLine + layer, "forward"}}));
  }
  for (int step = 0; step < steps; ++step) {
    if (step == steps / 2) builder.start_segment();
    builder.call_model(15);
    std::vector<Event> activations;
    activations.reserve(layers);
    for (const uint32_t stack : stacks)
      activations.push_back(builder.allocate(stack, kMiB, device));
    builder.work(stacks.front(), device, 2);
    builder.allocate(leak, 8 * kMiB, device);
    for (const Event& activation : activations) builder.free(activation);
    if (step == 10) builder.free(builder.allocate(builder.line(kSpikeLine), 2048 * kMiB, device));
    builder.add({.amount = 75,
                 .op = Op::kSample,
                 .detail = detail_of(Metric::kUtilisation),
                 .device = device});
  }
}

std::string write_page(const Scratch& scratch, const std::string& trace) {
  std::string page = trace + ".html";
  const Result result = scratch.run({vramtrace(), "report", trace, "--html", page});
  if (result.status != 0) throw std::runtime_error(result.err);
  return page;
}

}  // namespace vramtrace::test
