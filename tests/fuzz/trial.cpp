#include "fuzz/trial.hpp"

#include <fmt/format.h>

#include "compiler/codegen/cuda_printer.hpp"
#include "compiler/in_place/in_place.hpp"
#include "compiler/ir/print.hpp"
#include "compiler/ir/signature.hpp"
#include "compiler/lang/trace.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/nvrtc/nvrtc.hpp"
#include "compiler/passes/verify.hpp"
#include "fuzz/coverage.hpp"
#include "fuzz/generator/generator.hpp"
#include "fuzz/permutation.hpp"
#include "runtime/artifact/binding.hpp"
#include "runtime/launch/backend.hpp"
#include "runtime/launch/engine.hpp"

namespace tilejit::fuzz {
namespace {

constexpr const char* program_name = "fuzzed";

struct Generated {
  ir::Program program;
  std::vector<ArgumentSpec> arguments;
};

Generated generate(Choices& choices, bool has_clusters = true) {
  Generated result;
  result.program =
      lang::trace(program_name, [&] { result.arguments = Generator(choices, has_clusters).write_program(); });
  return result;
}

Target target_of(const Settings& settings) {
  if (settings.compile_only && !settings.target.empty()) return parse_target(settings.target);
  const detail::Backend& backend = detail::Backend::of(Device::open(settings.device));
  if (!backend.gpu) return backend.simulated.value_or(parse_target("sm_90a"));
  return detail::Engine({.target = settings.target.empty() ? std::nullopt : std::optional(settings.target)})
      .target_for(*backend.gpu);
}

std::string line_with(const std::string& text, std::string_view word) {
  const std::size_t at = text.find(word);
  return at == std::string::npos ? "" : text.substr(at, text.find('\n', at) - at);
}

class Trial {
 public:
  Trial(std::uint64_t seed, const Settings& settings)
      : seed_(seed),
        settings_(settings),
        target_(target_of(settings)),
        runtime_({.cache_dir = "", .target = target_.name, .simulator_seed = seed}) {
    passes::verify_every_pass();
  }

  /// Replaces the record with the answers that were used. A discarded program passes.
  Outcome run(Record& record) const {
    Outcome outcome;
    try {
      check(record, outcome);
      if (outcome.message.empty()) outcome.verdict = Verdict::passed;
    } catch (const Discarded&) {
      outcome.verdict = Verdict::passed;
    } catch (const std::exception& error) {
      outcome.message = error.what();
    }
    return outcome;
  }

 private:
  /// Sets the verdict that each step would deserve before taking it.
  void check(Record& record, Outcome& outcome) const {
    outcome.verdict = Verdict::invalid;
    Choices choices(record);
    const Generated generated = generate(choices, target_.has_clusters());
    record = Record(choices.record());
    const Arena arena(generated.arguments);
    const Device interpreter = Device::open("interpreter");
    const Array memory = arena.upload(interpreter);
    const Signature signature = ir::signature_of(generated.program);
    const auto variant_for = [&](bool in_place) {
      const Binding binding(signature, arena.arguments(memory, in_place), interpreter.traits().sm_count);
      return Variant(binding.variant().begin(), binding.variant().end());
    };

    // Whatever the compiler accepts in place must give what the interpreter gives with separate buffers.
    outcome.verdict = Verdict::rejected;
    const bool in_place = passes::in_place_refusal(generated.program, variant_for(true)).empty();
    const Variant variant = variant_for(in_place);
    const lower::Lowering lowering = lower::lower_with_schedules(generated.program, variant, target_);
    const thread::Module& module = lowering.module;
    outcome.features = features_of(module, variant);
    if (!in_place) outcome.features.insert("view: refused in place");
    for (const ir::Kernel& kernel : generated.program.kernels) {
      if (!kernel.body.empty() && kernel.body.back().as<ir::Role>()) outcome.features.insert("lowering: roles");
    }
    for (const ArgumentSpec& spec : generated.arguments) {
      if (spec.oddities == Oddities::non_finite) outcome.features.insert("values: NaN and infinities in sums");
      if (spec.oddities == Oddities::extreme) outcome.features.insert("values: extreme");
    }
    std::string effect_of_order;
    if (!estimated_cycles(lowering).empty()) {
      const lower::Lowering other = lower::lower_with_schedules(permuted(generated.program, seed_), variant, target_);
      outcome.features.insert("lowering: statements permuted");
      effect_of_order = difference_in_cycles(lowering, other);
    }
    // A slow schedule must not hide a wrong result, so it is judged last.
    const auto judge_speed = [&](const std::string& ptxas_log) {
      const std::string warning = line_with(ptxas_log, "(C75");
      outcome.verdict = warning.empty() ? Verdict::order_mattered : Verdict::serialised;
      outcome.message = warning.empty() ? effect_of_order : warning;
    };
    if (settings_.compile_only)
      return judge_speed(cuda::compile_cubin(codegen::print_cuda(module), program_name, target_).log);

    outcome.verdict = Verdict::invalid;
    const auto replay = [&] {
      Choices again(record);
      Generator(again, target_.has_clusters()).write_program();
    };
    const Function function = Jit(program_name, replay, runtime_)();
    const std::vector<std::byte> expected = arena.run(function, interpreter, false);
    outcome.verdict = Verdict::faulted;
    const std::vector<std::byte> actual = arena.run(function, Device::open(settings_.device), in_place);
    outcome.verdict = Verdict::differed;
    outcome.message = arena.difference(expected, actual);
    if (outcome.message.empty())
      judge_speed(settings_.device.starts_with("cuda") ? function.compile_log(target_.name) : "");
  }

  std::uint64_t seed_;
  const Settings& settings_;
  Target target_;
  Runtime runtime_;
};

}  // namespace

std::string_view name_of(Verdict verdict) {
  constexpr std::array names{"passed",  "invalid",  "rejected", "serialised", "order mattered",
                             "faulted", "differed", "hung",     "crashed"};
  return names.at(static_cast<std::size_t>(verdict));
}

Record record_for(std::uint64_t seed) {
  for (std::mt19937_64 attempts(seed);;) {
    Choices choices(attempts());
    try {
      generate(choices);
    } catch (const Discarded&) {
      continue;
    } catch (const Error&) {
      // The trial meets the same error, and reports it.
    }
    return choices.record();
  }
}

std::string describe(const Record& record) {
  Choices choices(record);
  const Generated generated = generate(choices);
  std::string text = ir::to_string(generated.program);
  for (const ArgumentSpec& spec : generated.arguments) text += to_string(spec) + '\n';
  return text;
}

Outcome try_seed(std::uint64_t seed, const Settings& settings) {
  const Trial trial(seed, settings);
  Record record = record_for(seed);
  Outcome outcome = trial.run(record);
  // After an error a GPU fails whatever it is given.
  const bool is_sticky = outcome.verdict == Verdict::faulted && Device::open(settings.device).is_gpu();
  if (outcome.verdict == Verdict::passed || is_sticky || settings.shrink_seconds <= 0) return outcome;

  const auto still_fails = [&](Record candidate) {
    return trial.run(candidate).verdict == outcome.verdict ? std::optional(candidate) : std::nullopt;
  };
  record = shrink(record, still_fails, settings.shrink_seconds);
  outcome.message += "\nshrunk: " + trial.run(record).message + '\n';
  try {
    outcome.message += describe(record);
  } catch (const Error&) {
    outcome.message += "(the tracer gives no program to show)";
  }
  return outcome;
}

}  // namespace tilejit::fuzz
