#include "target/gpu_models.hpp"

#include <algorithm>

namespace tilejit {
namespace {

constexpr GpuModel models[] = {
    {"H100 SXM", 90, 132, "H100 80GB HBM3"},
    {"H100 PCIe", 90, 114},
    {"H100 NVL", 90, 132},
    {"H200", 90, 132},
    {"GH200", 90, 132},
    {"H20", 90, 78},
    {"A100", 80, 108, "A100-SXM4-80GB"},
    {"A30", 80, 56},
    {"A10", 86, 72},
    {"A10G", 86, 80},
    {"A40", 86, 84},
    {"RTX 3090", 86, 82, "GeForce RTX 3090"},
    {"L40S", 89, 142},
    {"L4", 89, 58},
    {"RTX 4090", 89, 128, "GeForce RTX 4090"},
    {"B200", 100, 148},
    {"RTX 5090", 120, 170, "GeForce RTX 5090"},
};

}  // namespace

std::span<const GpuModel> gpu_models() { return models; }

GpuTraits gpu_with(int capability, int sm_count) {
  return {.capability = capability, .sm_count = sm_count, .shared_bytes = best_target(capability).shared_bytes};
}

std::optional<GpuTraits> default_gpu(const Target& target) {
  const auto* const model = std::ranges::find(models, target.capability, &GpuModel::capability);
  if (model == std::end(models)) return std::nullopt;
  return gpu_with(model->capability, model->sm_count);
}

}  // namespace tilejit
