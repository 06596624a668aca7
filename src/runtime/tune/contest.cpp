#include "runtime/tune/contest.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "base/error.hpp"
#include "runtime/artifact/binding.hpp"
#include "runtime/driver/stopwatch.hpp"
#include "runtime/launch/parameter_list.hpp"
#include "runtime/launch/specialization.hpp"
#include "runtime/tune/expected.hpp"

namespace tilejit::detail {
namespace {

/// A GPU's clock drifts with its temperature and power, so the candidates take turns.
constexpr std::size_t rounds = 7;
constexpr std::size_t launches_a_round = 3;
/// From the second round on, a candidate this many times slower than the best isn't timed further.
constexpr double hopeless = 1.5;
/// A smaller gain over the reference may be noise.
constexpr double least_gain = 1.01;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

template <class Step>
void Contest::attempt(Entrant& entrant, const Step& step) {
  try {
    step();
  } catch (const std::exception& error) {
    if (&entrant == entrants_.data()) throw;
    entrant.trial.rejection = error.what();
    entrant.function.reset();
  }
}

std::vector<Contest::Entrant*> Contest::remaining() {
  std::vector<Entrant*> entrants;
  for (Entrant& entrant : entrants_) {
    if (entrant.function) entrants.push_back(&entrant);
  }
  return entrants;
}

void Contest::report(std::string_view stage, std::size_t done, std::size_t total) const {
  options_->progress(stage, static_cast<int>(done), static_cast<int>(total));
}

TuneResult Contest::run(std::span<const Candidate> candidates) {
  trace(candidates);
  compile();
  device_.synchronize();  // Another stream may still be writing the inputs.
  const std::vector<Use> all_uses = uses();
  const Scratch scratch(device_, arguments_, all_uses, options_->stream);
  check(scratch, all_uses);
  if (const auto& gpu = Backend::of(device_).gpu) time(scratch, *gpu);

  TuneResult result;
  double to_beat = entrants_.front().trial.microseconds / least_gain;
  for (const Entrant& entrant : entrants_) {
    if (entrant.function && entrant.trial.microseconds < to_beat) {
      to_beat = entrant.trial.microseconds;
      result.winner = result.trials.size();
    }
    result.trials.push_back(entrant.trial);
  }
  return result;
}

// On this thread alone: the user's function may not expect others.
void Contest::trace(std::span<const Candidate> candidates) {
  entrants_.resize(candidates.size());
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    Entrant& entrant = entrants_[i];
    entrant.trial.name = ParameterList::of(*jit_).describe(to_parameters(candidates[i]));
    attempt(entrant, [&] {
      entrant.function = jit_->specialize(candidates[i]).on(device_).on(options_->stream);
      const Binding binding(Specialization::of(*entrant.function).signature(), arguments_, device_.traits().sm_count);
      entrant.variant.assign(binding.variant().begin(), binding.variant().end());
    });
    report("tracing", i + 1, candidates.size());
  }
}

void Contest::compile(const Entrant& entrant) const {
  const Specialization& code = Specialization::of(*entrant.function);
  const Backend& backend = Backend::of(device_);
  if (backend.gpu) code.artifact(entrant.variant, code.engine().target_for(*backend.gpu));
  if (backend.simulated) code.prepare_simulation(entrant.variant, *backend.simulated);
}

void Contest::compile() {
  const std::vector<Entrant*> entrants = remaining();
  std::vector<std::packaged_task<void()>> tasks;
  std::vector<std::future<void>> results;
  for (const Entrant* entrant : entrants) {
    results.push_back(tasks.emplace_back([this, entrant] { compile(*entrant); }).get_future());
  }
  std::atomic<std::size_t> next = 0;
  std::vector<std::jthread> workers(std::clamp<std::size_t>(std::thread::hardware_concurrency(), 1, tasks.size()));
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      for (std::size_t i = next++; i < tasks.size(); i = next++) tasks[i]();
    });
  }
  try {
    for (std::size_t i = 0; i < entrants.size(); ++i) {
      attempt(*entrants[i], [&] { results[i].get(); });
      report("compiling", i + 1, entrants.size());
    }
  } catch (...) {
    next = tasks.size();
    throw;
  }
}

std::vector<Use> Contest::uses() {
  std::vector<Use> all(arguments_.size());
  for (const Entrant* entrant : remaining()) {
    const auto& specs = Specialization::of(*entrant->function).signature().parameters;
    for (std::size_t i = 0; i < all.size(); ++i) {
      all[i].written |= specs[i].written;
      if (entrant == entrants_.data()) all[i].read = !is_output(specs[i]);
    }
  }
  return all;
}

void Contest::check(const Scratch& scratch, std::span<const Use> uses) {
  const auto& specs = Specialization::of(*entrants_.front().function).signature().parameters;
  const std::vector<Entrant*> entrants = remaining();
  std::vector<Expected> outputs;
  for (std::size_t done = 0; done < entrants.size(); ++done) {
    Entrant& entrant = *entrants[done];
    scratch.reset();
    attempt(entrant, [&] { entrant.function->launch(scratch.arguments()); });
    try {
      device_.synchronize();
    } catch (const Error& error) {  // CUDA can't go on after a kernel's fault.
      fail("{} failed while it was being tuned: {}", entrant.trial.name, error.what());
    }
    if (done == 0) {
      for (std::size_t i = 0; i < uses.size(); ++i) {
        const auto* view = std::get_if<TensorView>(&scratch.arguments()[i]);
        if (uses[i].written && view->size() > 0) outputs.emplace_back(specs[i].name, *view, options_->tolerance);
      }
    } else if (entrant.function) {
      attempt(entrant, [&] { std::ranges::for_each(outputs, &Expected::check); });
    }
    report("checking", done + 1, entrants.size());
  }
}

void Contest::time(const Scratch& scratch, const cuda::Gpu& gpu) {
  const cuda::ContextScope context(gpu);
  cuda::Stopwatch stopwatch(gpu, options_->stream.handle());
  std::vector<Entrant*> entrants = remaining();
  for (std::size_t round = 0; round < rounds; ++round) {
    const std::size_t launches = entrants.size() * launches_a_round;
    for (std::size_t i = 0; i < launches; ++i) {
      scratch.reset();
      stopwatch.time([&] { entrants[i / launches_a_round]->function->launch(scratch.arguments()); });
    }
    const std::vector<double> times = stopwatch.collect();
    for (std::size_t i = 0; i < launches; ++i) entrants[i / launches_a_round]->times.push_back(times[i]);

    double best = std::numeric_limits<double>::infinity();
    for (Entrant* entrant : entrants) best = std::min(best, entrant->trial.microseconds = median(entrant->times));
    // The first round may have begun on an idle GPU, with its clock down.
    if (round > 0)
      std::erase_if(entrants, [&](Entrant* entrant) { return entrant->trial.microseconds > hopeless * best; });
    std::ranges::reverse(entrants);
    report("timing", round + 1, rounds);
  }
}

}  // namespace tilejit::detail
