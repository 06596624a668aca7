#include "jit/explain.hpp"

#include "runtime/launch/bundle_lookup.hpp"

namespace tilejit {
namespace detail {

// The compiler is run again, and decides as it did for any code in the disk cache, whose keys hold a hash of its
// sources. A bundle outlives its compiler, so nothing but equal code vouches for that.
explain::Report report_on(const Specialization& code, std::span<const ViewClass> variant, const Target& target) {
  const auto bundle = code.bundle();
  const bool sealed = code.engine().sources()->sealed;
  const auto refuse = [&](std::string_view reason) {
    fail(
        "{} can't be explained: its code comes from the bundle '{}', {}. Explain it in a program that has its "
        "source, with TILEJIT_BUNDLE and TILEJIT_SEALED unset.",
        code.label(), bundle->path(), reason);
  };
  const auto* traced = dynamic_cast<const TracedSpecialization*>(&code);
  if (traced == nullptr) refuse("which keeps neither the source nor the compiler's decisions");
  const lower::Lowering lowering =
      lower::lower_with_schedules(traced->program(), {variant.begin(), variant.end()}, target);

  const Artifact* bundled = bundle ? find_code(*bundle, code.trace(), variant, target, sealed) : nullptr;
  std::optional<Artifact> own;
  explain::CompileLog log;
  try {
    own = bundle ? traced->unbundled_artifact(variant, target) : code.artifact(variant, target);
    log.text = own->log;
  } catch (const Error& error) {
    log.absence = error.what();
  }
  if (bundled != nullptr && !own) refuse("and this compiler's own can't be had to compare with it");
  if (bundled != nullptr && bundled->cubin != own->cubin) refuse("and isn't what this compiler makes");
  return explain::make_report(code.label(), lowering, log);
}

}  // namespace detail

std::string Explanation::text() const { return explain::to_text(*report_); }
std::string Explanation::html() const { return explain::to_html(*report_); }

}  // namespace tilejit
