// What names a tuning result, and what its file holds. docs/formats.md has the format.
#pragma once
#include <tilejit/parameter.hpp>

#include "runtime/cache/entry.hpp"

namespace tilejit::cache {

/// A `detail::Parameter` that owns its text.
struct StoredParameter {
  detail::Parameter::Kind kind{};
  DType type{};
  std::uint64_t bits = 0;
  std::string text;
  bool operator==(const StoredParameter&) const = default;
};
using StoredCandidate = std::vector<StoredParameter>;

StoredCandidate store(std::span<const detail::Parameter> values);
std::vector<detail::Parameter> borrow(std::span<const StoredParameter> stored);

/// The fastest candidate for one reference, GPU and kind of call.
struct Winner {
  std::string reference;  ///< This and the next two repeat the key, for tools that list winners.
  std::string gpu;
  std::string target;
  Variant variant;  ///< Of the reference's call, as are the dynamic `extents`.
  std::vector<std::int64_t> extents;
  Digest candidates{};  ///< What it was chosen from.
  StoredCandidate parameters;
  Digest program{};  ///< Of its trace, as it was when its output was checked.
};

/// A winner is void once any of these changes. The compiler isn't among them, so that it outlives an upgrade.
struct TuningKeyParts {
  std::string_view reference;  ///< The name and parameters.
  Digest program;
  std::string_view gpu;
  std::string_view target;
};

Digest key_of(const TuningKeyParts& parts);

/// Tells apart the winners of one key.
Digest digest_of_views(const Winner& winner);

Digest digest_of_candidates(std::span<const StoredCandidate> candidates, double tolerance);

std::string encode_winner(const Digest& key, const Winner& winner);

/// Throws, saying what is wrong, unless `bytes` is an intact winner for `key`.
Winner decode_winner(const Digest& key, std::string_view bytes);

/// These throw for what no release has written.
void validate(const StoredParameter& parameter);
void validate(const Winner& winner);

}  // namespace tilejit::cache
