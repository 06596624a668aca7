#include "jit/traced_specialization.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "compiler/codegen/cuda_printer.hpp"
#include "compiler/in_place/in_place.hpp"
#include "compiler/ir/print.hpp"
#include "compiler/ir/signature.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/nvrtc/nvrtc.hpp"
#include "compiler/nvrtc/versions.hpp"
#include "inspect/sim/interpreter.hpp"
#include "inspect/sim/simulator.hpp"
#include "runtime/artifact/variant_text.hpp"
#include "runtime/cache/entry.hpp"
#include "runtime/driver/profiler_range.hpp"
#include "runtime/launch/backend.hpp"
#include "runtime/launch/bundled_specialization.hpp"

namespace tilejit::detail {
namespace {

/// The line that holds this position, without its indent.
std::string_view line_around(std::string_view text, std::size_t position) {
  text.remove_prefix(text.substr(0, position).rfind('\n') + 1);
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find('\n'));
}

/// The disk cache's code, unless another NVRTC should compile it again.
std::optional<Artifact> cached(const Sources& sources, const cache::Digest& key) {
  std::optional<Artifact> code = sources.disk ? sources.disk->load(key) : std::nullopt;
  if (code && !sources.sealed && cuda::should_recompile(code->nvrtc_version)) return std::nullopt;
  return code;
}

}  // namespace

std::string to_string(const thread::Remark& remark) {
  return fmt::format("{}: {}", tilejit::to_string(remark.where), remark.text);
}

TracedSpecialization::TracedSpecialization(Owner owner, Call call, ir::Program program)
    : Specialization(std::move(owner), std::move(call), ir::signature_of(program)), program_(std::move(program)) {}

const TracedSpecialization& TracedSpecialization::of(const Specialization& code) {
  if (const auto* traced = dynamic_cast<const TracedSpecialization*>(&code)) return *traced;
  BundledSpecialization::fail_without_source(code);
}

const cache::Digest& TracedSpecialization::trace() const {
  return trace_.get([&] { return cache::digest_of(ir::to_string(program())); });
}

bool TracedSpecialization::has_no_blocks(std::span<const std::int64_t> values) const {
  const auto is_below_one = [&](const ir::Expr& extent) {
    const std::optional<Formula> formula = ir::to_formula(extent, program_);
    return formula && evaluate(*formula, values) < 1;
  };
  return std::ranges::all_of(program_.kernels,
                             [&](const ir::Kernel& kernel) { return std::ranges::any_of(kernel.grid, is_below_one); });
}

void TracedSpecialization::run_on_cpu(const Binding& binding, const Backend& backend) const {
  check_in_place(binding.variant());
  awaits_second_trace_ = true;
  if (!backend.simulated) return sim::interpret(program_, binding.call());
  // So a workload can be recorded, and tried against its bundle, where there is no GPU.
  if (engine().sources()->sealed) artifact(binding.variant(), *backend.simulated);
  sim::simulate(module(binding.variant(), *backend.simulated), signature(), binding.call(),
                engine().options().simulator_seed);
  record(binding.variant(), backend.simulated->name);
}

const std::string& TracedSpecialization::refusal(std::span<const ViewClass> variant) const {
  return refusals_.slot({}, variant).get([&] { return passes::in_place_refusal(program_, variant); });
}

void TracedSpecialization::check_in_place(std::span<const ViewClass> variant) const {
  if (const std::string& reason = refusal(variant); !reason.empty()) fail("{}", reason);
}

void TracedSpecialization::check_second_trace(const ir::Program& again) const {
  const std::string now = ir::to_string(again);
  if (cache::digest_of(now) == trace()) {
    awaits_second_trace_ = false;
    return;
  }
  const std::string before = ir::to_string(program());
  const auto position = static_cast<std::size_t>(std::ranges::mismatch(before, now).in1 - before.begin());
  fail(
      "{} depends on something that has changed since it was traced, such as a captured variable. A GPU would go on "
      "with the old value. Pass it as a Scalar or as a parameter.\n  then: {}\n  now:  {}",
      label(), line_around(before, position), line_around(now, position));
}

const thread::Module& TracedSpecialization::module(std::span<const ViewClass> variant, const Target& target) const {
  return modules_.slot(target.name, variant).get([&] { return lower(variant, target); });
}

thread::Module TracedSpecialization::lower(std::span<const ViewClass> variant, const Target& target) const {
  check_in_place(variant);
  thread::Module lowered = timed(engine().lower_time, [&] {
    return lower::lower_program(program(), Variant(variant.begin(), variant.end()), target);
  });
  if (logs(LogLevel::info)) {
    for (const thread::Remark& remark : lowered.remarks) {
      log(LogLevel::info, fmt::format("{} for {}: {}", label(), target.name, to_string(remark)));
    }
  }
  return lowered;
}

// The module isn't kept: it is far larger than the cubin, and a GPU never needs it again.
Artifact TracedSpecialization::compile(std::span<const ViewClass> variant, const Target& target) const {
  const std::string activity = fmt::format("compiling {} for {}", label(), target.name);
  log(LogLevel::info, activity);
  const cuda::ProfilerRange range("tilejit: " + activity);
  const thread::Module lowered = lower(variant, target);
  const std::string source = timed(engine().lower_time, [&] { return codegen::print_cuda(lowered); });
  cuda::Cubin cubin = timed(engine().nvrtc_time, [&] { return cuda::compile_cubin(source, label(), target); });
  engine().compiles.add();
  log(LogLevel::debug, cubin.log);

  Artifact result{signature(),          target.name, std::move(cubin.image), {}, cubin.nvrtc_version,
                  std::move(cubin.log), label()};
  for (const thread::Kernel& kernel : lowered.kernels) result.kernels.push_back(kernel.plan);
  return result;
}

cache::Digest TracedSpecialization::cache_key(std::span<const ViewClass> variant, const Target& target) const {
  return timed(engine().disk_time, [&] {
    return cache::key_of(
        {program().name, ir::to_key_text(program()), variant, target.name, cuda::nvrtc_options(target)});
  });
}

Artifact TracedSpecialization::load_or_compile(std::span<const ViewClass> variant, const Target& target,
                                               const Sources& sources) const {
  const auto& disk = sources.disk;
  if (!disk && !sources.sealed) return compile(variant, target);

  const cache::Digest key = cache_key(variant, target);
  const auto read = [&] { return timed(engine().disk_time, [&] { return cached(sources, key); }); };
  std::optional<Artifact> stored = read();
  if (!stored && sources.sealed) {
    record(variant, target.name);
    if (disk && cache::is_foreign(disk->peek(key).condition)) {
      fail("{} is needed, and a sealed runtime doesn't compile, but {}.", label(), disk->peek(key).fault);
    }
    fail(
        "{} isn't in the disk cache for {} and the variant {}, and a sealed runtime doesn't compile. Warm the cache, "
        "or set TILEJIT_BUNDLE.",
        label(), target.name, tilejit::to_string(variant));
  }
  const auto lock = stored ? std::nullopt : disk->lock(key);
  if (!stored) stored = read();  // Another process may have held the lock.
  if (stored) {
    engine().disk_hits.add();
    log(LogLevel::debug, fmt::format("read {} for {} from {}", label(), target.name, disk->path_of(key)));
    return std::move(*stored);
  }
  // What was written is never read back: a network filesystem may deny it for a while.
  Artifact compiled = compile(variant, target);
  timed(engine().disk_time, [&] { disk->store(key, compiled); });
  return compiled;
}

// A failed compile isn't recorded, since it would fail in `tilejit warm` too.
Artifact TracedSpecialization::obtain(std::span<const ViewClass> variant, const Target& target) const {
  check_in_place(variant);
  const auto sources = engine().sources();
  const Artifact* bundled = sources->bundle ? take_from(*sources->bundle, variant, target, sources->sealed) : nullptr;
  if (bundled != nullptr) return *bundled;
  Artifact made = load_or_compile(variant, target, *sources);
  record(variant, target.name);
  return made;
}

}  // namespace tilejit::detail
