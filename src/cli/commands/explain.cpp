#include "jit/explain.hpp"

#include <memory>

#include "cli/kernel_call.hpp"
#include "cli/outputs.hpp"
#include "runtime/artifact/variant_text.hpp"

namespace tilejit::cli {

Command explain_command() {
  struct Settings {
    KernelCall call;
    std::string variant;
    std::string html;
  };
  const auto settings = std::make_shared<Settings>();
  std::vector<Option> options = settings->call.options();
  options.push_back({.name = "--variant",
                     .value = &settings->variant,
                     .help = "The arguments' alignment, as in a manifest: 8,16,16. Default: dense tensors",
                     .value_name = "TEXT",
                     .may_be_empty = true});
  options.push_back(
      {"--html", &settings->html, "Write a page with a picture of every tile, in place of the text", "FILE"});
  return {.name = "explain",
          .summary = "Say what the compiler did with each line of a kernel, and why",
          .details = "Example: tilejit explain gemm M=4096 N=4096 K=4100 --html gemm.html",
          .options = options,
          .run = [settings] {
            const Function function = settings->call.function();
            const auto& code = detail::Specialization::of(function);
            const Variant variant = parse_variant(settings->variant, code.signature());
            const explain::Report report = detail::report_on(code, variant, parse_target(settings->call.target()));
            if (settings->html.empty()) {
              fmt::print("{}", to_text(report));
            } else {
              write_output(settings->html, html_output, to_html(report));
            }
            return 0;
          }};
}

}  // namespace tilejit::cli
