#include "runtime/driver/executable.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "runtime/artifact/geometry.hpp"

namespace tilejit::cuda {
namespace {

bool is_constant(const Formula& formula) {
  return std::ranges::count(formula.steps, Formula::Code::value, &Formula::Step::code) == 0;
}

LaunchConfig config_of(const KernelPlan& plan, int blocks, CUstream_st* stream, LaunchAttribute& attribute) {
  return {.grid = {static_cast<unsigned>(blocks), 1, 1},
          .block = {static_cast<unsigned>(plan.threads), 1, 1},
          .shared_bytes = static_cast<unsigned>(plan.shared_bytes),
          .stream = stream,
          .attributes = &attribute,
          .attribute_count = 1};
}

/// A cluster stays within one group of SMs, so some SMs may be left over.
Status count_clusters(const Driver& driver, const KernelPlan& plan, CUfunc_st* function, CUstream_st* stream,
                      int& count) {
  LaunchAttribute extents{LaunchAttribute::Id::cluster_extents, {static_cast<unsigned>(plan.cluster), 1, 1}};
  const LaunchConfig config = config_of(plan, plan.cluster, stream, extents);
  return driver.resident_clusters(&count, function, &config);
}

/// A multiple of the cluster.
int blocks_on_whole_gpu(const Gpu& gpu, const KernelPlan& plan, CUfunc_st* function, const std::string& action) {
  const Driver& driver = gpu.driver();
  int count = 0;
  if (plan.cluster == 1) {
    driver.check(driver.blocks_per_sm(&count, function, plan.threads, static_cast<std::size_t>(plan.shared_bytes)),
                 action);
    if (count < 1) fail("can't {}: one block needs more than an SM has. Use fewer threads or smaller tiles.", action);
    return count * gpu.sm_count();
  }
  driver.check(count_clusters(driver, plan, function, nullptr, count),
               fmt::format("{} with clusters of {} blocks", action, plan.cluster));
  if (count < 1) {
    fail(
        "can't {}: it has no room for a cluster of {} blocks, each with {} threads and {} bytes of shared memory. Use "
        "a smaller cluster or smaller tiles.",
        action, plan.cluster, plan.threads, plan.shared_bytes);
  }
  return count * plan.cluster;
}

Status start(const Driver& driver, const KernelPlan& plan, CUfunc_st* function, int blocks, CUstream_st* stream,
             void** parameters, bool may_start_early) {
  if (!(plan.early_start && may_start_early) && !plan.cooperative) {
    return driver.launch(function, static_cast<unsigned>(blocks), 1, 1, static_cast<unsigned>(plan.threads), 1, 1,
                         static_cast<unsigned>(plan.shared_bytes), stream, parameters, nullptr);
  }
  LaunchAttribute way{plan.cooperative ? LaunchAttribute::Id::cooperative : LaunchAttribute::Id::early_start, {1}};
  const LaunchConfig config = config_of(plan, blocks, stream, way);
  return driver.launch_with(&config, function, parameters, nullptr);
}

}  // namespace

Executable::Executable(const Gpu& gpu, const Artifact& artifact) : gpu_(&gpu) {
  if (artifact.kernels.empty()) return;
  const ContextScope callers(gpu);
  // Green contexts share the primary one's code, and what is measured here must hold for the whole GPU.
  const ContextScope scope(gpu,
                           callers.check_stream(nullptr).in_green_context ? gpu.primary_context() : callers.context());
  const Driver& driver = gpu.driver();
  driver.check(driver.context_id(nullptr, &context_id_), "identify the current context");
  driver.check(driver.load_library(&library_, artifact.cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
               fmt::format("load {}, which NVRTC {}.{} compiled for {}", artifact.signature.name,
                           artifact.nvrtc_version / 1000, artifact.nvrtc_version % 1000 / 10, artifact.target));
  try {
    for (const KernelPlan& plan : artifact.kernels) kernels_.push_back(load(artifact, plan));
  } catch (const Error&) {
    driver.unload_library(library_);  // Every later call tries again.
    throw;
  }
}

void Executable::unload() const {
  if (kernels_.empty()) return;
  gpu_->synchronize();
  gpu_->driver().check(gpu_->driver().unload_library(library_), "unload " + kernels_.front().plan.symbol);
}

Executable::Place Executable::place_of(const KernelParameter& parameter) {
  using Kind = KernelParameter::Kind;
  const auto index = static_cast<std::size_t>(parameter.index);
  const std::size_t dim = static_cast<std::size_t>(parameter.dim) * sizeof(std::int64_t);
  const auto member = [&](std::size_t offset) {
    return Place{Place::arguments, static_cast<std::uint32_t>(index * sizeof(BoundArgument) + offset)};
  };
  switch (parameter.kind) {
    case Kind::pointer: return member(offsetof(BoundArgument, data));
    case Kind::stride: return member(offsetof(BoundArgument, strides) + dim);
    case Kind::extent: return member(offsetof(BoundArgument, shape) + dim);
    case Kind::scalar: return member(offsetof(BoundArgument, scalar));
    case Kind::value: return {Place::values, static_cast<std::uint32_t>(index * sizeof(std::int64_t))};
    case Kind::tensor_map: return {Place::maps, static_cast<std::uint32_t>(index * sizeof(TensorMap))};
  }
  internal_error("a kernel parameter has an unknown kind");
}

Executable::Kernel Executable::load(const Artifact& artifact, const KernelPlan& plan) const {
  ensure(plan.parameters.size() <= max_kernel_parameters, "a kernel has too many parameters");
  Kernel kernel{.plan = plan, .maps = TensorMapEncoder(plan, artifact.signature)};
  for (const KernelParameter& parameter : plan.parameters) kernel.parameters.push_back(place_of(parameter));
  if (std::ranges::all_of(plan.grid, is_constant)) kernel.fixed_blocks = block_count(plan, {});

  const Driver& driver = gpu_->driver();
  const std::string action = fmt::format("load {} on the {}", plan.symbol, gpu_->model());
  driver.check(driver.library_kernel(&kernel.handle, library_, plan.symbol.c_str()), action);
  if (plan.shared_bytes > 0) {
    driver.check(driver.set_kernel_attribute(KernelAttribute::max_dynamic_shared_bytes, plan.shared_bytes,
                                             kernel.handle, gpu_->handle()),
                 fmt::format("{} with {} bytes of shared memory", action, plan.shared_bytes));
  }
  // Asking for it makes a lazy driver load the code now.
  driver.check(driver.kernel_function(&kernel.function, kernel.handle), action);
  if (plan.persistent || plan.cooperative || plan.cluster > 1)
    kernel.resident_blocks = blocks_on_whole_gpu(*gpu_, plan, kernel.function, action);
  return kernel;
}

inline int Executable::resident_blocks(const Kernel& kernel, const CheckedStream& stream) const {
  if (!stream.in_green_context) [[likely]]
    return kernel.resident_blocks;
  if (kernel.plan.cluster == 1) return kernel.resident_blocks / gpu_->sm_count() * stream.sm_count;
  const Driver& driver = gpu_->driver();
  const ContextScope scope(*gpu_, stream.context);  // The stream may be under capture, so it isn't asked.
  CUfunc_st* function = nullptr;
  int count = 0;
  driver.check(driver.kernel_function(&function, kernel.handle), "fit a kernel to a green context");
  driver.check(count_clusters(driver, kernel.plan, function, nullptr, count), "fit a kernel to a green context");
  return count * kernel.plan.cluster;
}

bool Executable::fits(const CheckedStream& stream) const {
  return std::ranges::all_of(
      kernels_, [&](const Kernel& kernel) { return kernel.plan.cluster == 1 || resident_blocks(kernel, stream) > 0; });
}

void Executable::launch(const BoundCall& call, const CheckedStream& stream) const {
  if (kernels_.empty()) return;
  if (stream.in_green_context && !fits(stream)) [[unlikely]] {
    fail(
        "can't launch {}: the stream's green context of {} SMs has no room for its clusters. Use a smaller cluster, or "
        "split the GPU without CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING.",
        kernels_.front().plan.symbol, stream.sm_count);
  }
  // A later kernel's bad grid must be found before the first kernel runs.
  for (auto later = kernels_.begin() + 1; later != kernels_.end(); ++later) {
    const int blocks = block_count(later->plan, call.values);
    if (later->plan.cooperative) require_resident(later->plan.symbol, blocks, resident_blocks(*later, stream));
  }
  unsigned long long id = 0;
  const bool in_own_context =
      stream.in_current_context && gpu_->driver().context_id(nullptr, &id) == Status::success && id == context_id_;
  // A kernel that starts early counts on the one before it having waited for all the rest.
  bool may_start_early = true;
  for (const Kernel& kernel : kernels_) may_start_early = launch(kernel, call, stream, in_own_context, may_start_early);
  if (stream.in_separate_context) [[unlikely]]
    gpu_->await(stream);
}

inline bool Executable::launch(const Kernel& kernel, const BoundCall& call, const CheckedStream& stream,
                               bool in_own_context, bool may_start_early) const {
  const KernelPlan& plan = kernel.plan;
  int blocks = kernel.fixed_blocks ? *kernel.fixed_blocks : block_count(plan, call.values);
  if (plan.persistent) blocks = std::min(blocks, resident_blocks(kernel, stream));
  if (blocks == 0) return false;

  const Driver& driver = gpu_->driver();
  std::array<TensorMap, max_tensor_maps> maps;
  kernel.maps.encode(driver, call.arguments, maps);
  const std::array<const void*, 3> sources{call.arguments.data(), call.values.data(), maps.data()};
  std::array<void*, max_kernel_parameters> parameters;
  std::ranges::transform(kernel.parameters, parameters.begin(), [&](const Place& place) {
    return static_cast<std::byte*>(const_cast<void*>(sources[place.source])) + place.offset;
  });
  // Given a CUkernel in place of a CUfunction, the driver picks the code for the stream's context, which takes longer.
  CUfunc_st* function = in_own_context ? kernel.function : reinterpret_cast<CUfunc_st*>(kernel.handle);
  const Status status = start(driver, plan, function, blocks, stream.handle, parameters.data(), may_start_early);
  if (status != Status::success) driver.raise(status, "launch " + plan.symbol);
  return true;
}

}  // namespace tilejit::cuda
