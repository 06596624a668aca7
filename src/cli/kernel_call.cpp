#include "cli/kernel_call.hpp"

#include "base/error.hpp"
#include "cli/gpus.hpp"
#include "cli/spelling.hpp"
#include "cli/values.hpp"

namespace tilejit::cli {
namespace {

ParameterValue read_word(const detail::ParameterList& parameters, std::size_t index, std::string_view text) {
  try {
    return read_value(parameters, index, text);
  } catch (const Error& error) {
    const std::string name = parameters.names().empty() ? std::to_string(index + 1) : parameters.names()[index];
    fail("{}: parameter {}: {}", parameters.kernel(), name, error.what());
  }
}

Function by_position(const Jit& jit, const std::vector<std::string>& words) {
  const auto& parameters = detail::ParameterList::of(jit);
  if (words.size() != parameters.types().size()) {
    fail("{} takes {} values, in order and without names, but was given {}.", jit.name(), parameters.types().size(),
         words.size());
  }
  std::vector<ParameterValue> values;
  for (const std::string& word : words) values.push_back(read_word(parameters, values.size(), word));
  return jit.specialize(values);
}

}  // namespace

std::vector<Option> KernelCall::options() {
  return {{"KERNEL", &kernel_, "One that 'tilejit list' shows", "", true},
          {"PARAMETER", &assignments_, "NAME=VALUE. Those omitted take their defaults"},
          {"--target", &target_, "Such as sm_80. Default: the GPU's best, sm_90a for an H100", "TARGET"},
          {"--gpu", &gpu_, "What an operation chooses its tiles for. Default: the target's usual GPU", "NAME"}};
}

std::string KernelCall::target() const {
  if (!target_.empty()) return read_target(target_).name;
  return best_target((gpu_.empty() ? GpuTraits{} : read_gpu(gpu_)).capability).name;
}

Function KernelCall::function() const {
  const Jit jit = read_kernel(kernel_);
  if (jit.parameter_names().empty()) return by_position(jit, assignments_);

  std::vector<NamedParameter> values;
  for (const std::string& word : assignments_) {
    const std::size_t equals = word.find('=');
    if (equals == std::string::npos) fail("{} is not of the form NAME=VALUE.", in_quotes(word));
    const std::string name = word.substr(0, equals);
    const std::size_t index = index_of("parameter", name, jit.parameter_names());
    values.push_back({name, read_word(detail::ParameterList::of(jit), index, word.substr(equals + 1))});
  }
  const Target code = parse_target(target());
  const GpuTraits gpu =
      gpu_.empty() ? default_gpu(code).value_or(gpu_with(code.capability, GpuTraits{}.sm_count)) : read_gpu(gpu_);
  if (!runs_on(code, gpu.capability)) fail("code for {} can't run on the {}.", code.name, gpu_);
  return jit.specialize(values, gpu);
}

}  // namespace tilejit::cli
