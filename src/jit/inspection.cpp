// The members of `Function` that show the compiler's work.
#include <tilejit/function.hpp>

#include "compiler/codegen/cuda_printer.hpp"
#include "jit/explain.hpp"
#include "runtime/artifact/classify.hpp"
#include "runtime/launch/stand_in.hpp"

namespace tilejit {
namespace {

using detail::LaunchSite;
using detail::Specialization;
using detail::StandIn;

const thread::Module& default_module(const Specialization& code, std::string_view target) {
  return detail::TracedSpecialization::of(code).module(default_variant(code.signature()), parse_target(target));
}

}  // namespace

std::string Function::source(std::string_view target) const {
  const thread::Module& module = default_module(own_code(), target);
  return timed(code_->engine().lower_time, [&] { return codegen::print_cuda(module); });
}

std::vector<std::string> Function::remarks(std::string_view target) const {
  std::vector<std::string> lines;
  for (const thread::Remark& remark : default_module(own_code(), target).remarks)
    lines.push_back(detail::to_string(remark));
  return lines;
}

Explanation Function::explain(std::string_view target) const {
  const Specialization& code = own_code();
  explain::Report report = detail::report_on(code, default_variant(code.signature()), parse_target(target));
  if (options_.tuned) report.title += "; a launch may run a tuned winner instead, which only its arguments can tell";
  return Explanation(std::make_shared<const explain::Report>(std::move(report)));
}

Explanation Function::explain(std::string_view target, std::span<const Argument> arguments) const {
  const Specialization& code = own_code();
  const LaunchSite site(arguments, options_);
  const Binding binding(code.signature(), arguments, site.sm_count());
  const auto explanation = [&](const Specialization& launched, const Binding& call) {
    return Explanation(
        std::make_shared<const explain::Report>(detail::report_on(launched, call.variant(), parse_target(target))));
  };
  if (!StandIn::is_possible(site)) return explanation(code, binding);
  StandIn stand_in(code, binding, arguments, site, !slot_);
  return stand_in.serves() ? explanation(stand_in.code(), stand_in.binding()) : explanation(code, binding);
}

}  // namespace tilejit
