#include <tilejit/function.hpp>

#include "base/error.hpp"
#include "runtime/artifact/binding.hpp"
#include "runtime/artifact/classify.hpp"
#include "runtime/artifact/geometry.hpp"
#include "runtime/launch/backend.hpp"
#include "runtime/launch/fallback.hpp"
#include "runtime/launch/idle_launch.hpp"
#include "runtime/launch/specialization.hpp"
#include "runtime/launch/stand_in.hpp"

namespace tilejit {
namespace {

using detail::Backend;
using detail::LaunchSite;
using detail::Specialization;
using detail::StandIn;

void run_on_gpu(const cuda::Executable& executable, const Signature& signature, Binding& binding,
                const LaunchSite& site) {
  void* workspace = site.supplied_workspace(signature, binding.workspace_bytes());
  std::optional<cuda::WorkspaceLease> lease;
  if (workspace == nullptr && binding.workspace_bytes() > 0) {
    workspace = lease.emplace(site.gpu()->workspaces(), binding.workspace_bytes(), site.stream().handle).data();
  }
  if (workspace != nullptr) binding.place_workspaces(workspace);
  executable.launch(binding.call(), site.stream());
}

/// False if nothing was launched.
bool run_stand_in(StandIn stand_in, const LaunchSite& site) {
  const cuda::Executable* executable = stand_in.serves() ? stand_in.executable() : nullptr;
  if (executable != nullptr) run_on_gpu(*executable, stand_in.code().signature(), stand_in.binding(), site);
  return executable != nullptr;
}

void run_on_cpu(const Specialization& code, Binding& binding, const LaunchSite& site) {
  const Backend& backend = site.backend(code.signature());
  void* workspace = site.supplied_workspace(code.signature(), binding.workspace_bytes());
  const auto own = backend.allocate(workspace != nullptr ? 0 : binding.workspace_bytes());
  binding.place_workspaces(workspace != nullptr ? workspace : own.get());
  code.run_on_cpu(binding, backend);
}

/// A launch that mustn't wait gives up, with false, where a green context would need other code.
inline bool run(const Specialization& code, std::span<const Argument> arguments, const LaunchSite& site,
                bool may_wait) {
  Binding binding(code.signature(), arguments, site.sm_count());
  site.check(code.signature(), arguments);
  if (detail::is_idle(code, binding)) return true;
  if (site.gpu() == nullptr) {
    run_on_cpu(code, binding, site);
  } else if (!StandIn::is_possible(site) || !run_stand_in({code, binding, arguments, site, may_wait}, site)) {
    const cuda::Executable& executable = code.executable(binding.variant(), *site.gpu());
    if (!may_wait && !executable.fits(site.stream())) return false;
    run_on_gpu(executable, code.signature(), binding, site);
  }
  return true;
}

std::size_t workspace_of(const Specialization& code, std::span<const Argument> arguments, const LaunchSite& site) {
  const Binding binding(code.signature(), arguments, site.sm_count());
  if (detail::is_idle(code, binding)) return 0;
  if (!StandIn::is_possible(site)) return binding.workspace_bytes();
  return std::max(binding.workspace_bytes(), StandIn(code, binding, arguments, site, true).workspace_bytes());
}

const ParameterSpec& spec_of(const Specialization& code, std::size_t index) {
  const Signature& signature = code.signature();
  if (index >= signature.parameters.size())
    fail("{} takes only {} arguments.", signature.name, signature.parameters.size());
  return signature.parameters[index];
}

const Artifact& default_artifact(const Specialization& code, std::string_view target) {
  return code.artifact(default_variant(code.signature()), parse_target(target));
}

}  // namespace

void Function::launch(std::span<const Argument> arguments) const {
  if (slot_) [[unlikely]]
    return launch_or_fall_back(arguments, options_);
  run(*code_, arguments, LaunchSite(arguments, options_), true);
}

void PreparedLaunch::operator()(Stream stream, WorkspaceAllocator* allocator) const {
  detail::LaunchOptions options = function.options_;
  options.stream = stream;
  options.allocator = allocator;
  if (function.slot_) [[unlikely]]
    return function.launch_or_fall_back(arguments, options);
  run(*function.code_, arguments, LaunchSite(arguments, options), true);
}

void Function::launch_or_fall_back(std::span<const Argument> arguments, const detail::LaunchOptions& options) const {
  const Signature& signature = code_->signature();
  const LaunchSite site(arguments, options);
  const auto* own = slot_->ready_or_begin(slot_, arguments, site.backend(signature), site.sm_count(), options);
  if (own != nullptr && run(**own, arguments, site, false)) return;
  Binding binding(signature, arguments, site.sm_count());
  site.check(signature, arguments);
  if (detail::is_idle(*code_, binding)) return;
  if (const cuda::Gpu* gpu = site.gpu()) {
    run_on_gpu(detail::fallback_executable(code_, binding.variant(), *gpu), signature, binding, site);
  } else {
    run_on_cpu(*code_, binding, site);
  }
  code_->engine().fallbacks.add();
}

const Specialization& Function::own_code() const { return slot_ ? *slot_->code() : *code_; }

std::vector<Array> Function::apply(std::span<const Argument> inputs) const {
  const Signature& signature = own_code().signature();
  const LaunchSite site(inputs, options_);
  const std::vector<Dims> shapes = output_shapes(signature, inputs, site.sm_count());
  const Backend& backend = site.backend(signature);
  std::vector<Array> outputs;
  std::vector<Argument> arguments;
  for (const ParameterSpec& spec : signature.parameters) {
    if (is_output(spec)) {
      const Array& output = outputs.emplace_back(backend.device().empty(shapes[outputs.size()], spec.dtype));
      backend.fill(output.data(), 0, byte_count(output.shape(), spec.dtype), options_.stream);
      arguments.emplace_back(output);
    } else {
      arguments.push_back(inputs[arguments.size() - outputs.size()]);
    }
  }
  launch(arguments);
  return outputs;
}

Function Function::on(Stream stream) const {
  Function result = *this;
  result.options_.stream = stream;
  return result;
}

Function Function::on(Device device) const {
  Function result = *this;
  result.options_.device = device;
  return result;
}

Function Function::tuned() const {
  Function result = *this;
  result.options_.tuned = true;
  return result;
}

std::size_t Function::workspace_bytes(std::span<const Argument> arguments) const {
  const LaunchSite site(arguments, options_);
  if (!slot_) return workspace_of(*code_, arguments, site);
  const auto* own = slot_->peek();  // It is launched only where the workspace is large enough for it.
  return std::max(Binding(code_->signature(), arguments, site.sm_count()).workspace_bytes(),
                  own != nullptr ? Binding((*own)->signature(), arguments, site.sm_count()).workspace_bytes() : 0);
}

Function Function::with_workspace(const TensorView& memory) const {
  const std::string& name = code_->signature().name;
  if (memory.fault() != nullptr) fail("{}: the workspace {}.", name, memory.fault());
  const bool aligned = reinterpret_cast<std::uintptr_t>(memory.data()) % allocation_alignment == 0;
  if (!memory.writable() || !aligned || memory.strides() != dense_strides(memory.shape())) {
    fail("{}: the workspace must be writable, dense and aligned to {} bytes.", name, allocation_alignment);
  }
  Function result = *this;
  result.options_.workspace = {memory.data(), byte_count(memory.shape(), memory.dtype()), memory.device(),
                               memory.was_unallocated()};
  return result;
}

void Function::compile(std::string_view target) const { default_artifact(own_code(), target); }

std::string Function::compile_log(std::string_view target) const { return default_artifact(own_code(), target).log; }

std::size_t Function::argument_count() const { return code_->signature().parameters.size(); }

const std::string& Function::name() const { return code_->signature().name; }

const std::string& Function::argument_name(std::size_t index) const { return spec_of(*code_, index).name; }

bool Function::writes(std::size_t index) const { return spec_of(*code_, index).written; }

}  // namespace tilejit
