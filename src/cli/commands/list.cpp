#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <set>
#include <tilejit/bundle.hpp>

#include "base/dtype.hpp"
#include "cli/command.hpp"
#include "cli/outputs.hpp"
#include "cli/spelling.hpp"
#include "cli/values.hpp"
#include "runtime/artifact/requirements.hpp"

namespace tilejit::cli {
namespace {

std::string_view type_name(const detail::Parameter& type) {
  if (type.kind == detail::Parameter::Kind::text) return "text";
  if (type.kind == detail::Parameter::Kind::dtype) return "dtype";
  return name_of(type.type);
}

std::string remark(const detail::ParameterList& parameters, std::size_t index) {
  if (parameters.names().empty()) return "required";
  const std::vector<std::string>& names = parameters.value_names(index);
  return parameters.default_text(index) + (names.empty() ? "" : fmt::format(" ({})", fmt::join(names, ", ")));
}

void print_kernel(const Jit& jit) {
  const auto& parameters = detail::ParameterList::of(jit);
  std::size_t width = 0;
  for (const std::string& name : parameters.names()) width = std::max(width, name.size());
  print_line("{}", jit.name());
  for (std::size_t i = 0; i < parameters.types().size(); ++i) {
    const std::string name = parameters.names().empty() ? fmt::format("#{}", i + 1) : parameters.names()[i];
    print_line("  {:{}}  {:7}  {}", name, width, type_name(parameters.types()[i]), remark(parameters, i));
  }
}

void print_bundle(const std::string& path, const std::vector<std::string>& names) {
  const Bundle bundle(path);
  const std::vector<BundleEntry> entries = bundle.entries();
  std::set<std::string> kernels;
  for (const BundleEntry& entry : entries) kernels.insert(entry.kernel);
  for (const std::string& name : names) index_of("kernel", name, std::vector(kernels.begin(), kernels.end()));
  for (const BundleEntry& entry : entries) {
    if (!names.empty() && std::ranges::count(names, entry.kernel) == 0) continue;
    std::vector<detail::Parameter> values(entry.parameters.size());
    std::ranges::transform(entry.parameters, values.begin(), detail::to_parameter<ParameterValue>,
                           &NamedParameter::value);
    print_line("{} for {}, variant '{}', NVRTC {}",
               detail::ParameterList::of(bundle.kernel(entry.kernel)).describe(values), entry.target, entry.variant,
               version_text(entry.nvrtc_version));
  }
}

struct ListSettings {
  std::vector<std::string> names;
  std::string bundle;
};

int run(const ListSettings& settings) {
  if (!settings.bundle.empty()) {
    print_bundle(settings.bundle, settings.names);
  } else if (settings.names.empty()) {
    std::ranges::for_each(registered_kernels(), print_kernel);
  } else {
    for (const std::string& name : settings.names) print_kernel(read_kernel(name));
  }
  return EXIT_SUCCESS;
}

}  // namespace

Command list_command() {
  const auto settings = std::make_shared<ListSettings>();
  return {.name = "list",
          .summary = "Show the kernels, with their parameters' types and defaults",
          .details =
              "Examples:\n  tilejit list gemm\n  tilejit list --plugin libmine.so\n  tilejit list --bundle model.tjb",
          .options = {{"KERNEL", &settings->names, "Only these"},
                      {"--bundle", &settings->bundle, "Show the code in this bundle instead", "FILE"}},
          .run = [settings] { return run(*settings); }};
}

}  // namespace tilejit::cli
