#include "runtime/cache/entry.hpp"

#include "runtime/artifact/validate.hpp"
#include "runtime/cache/envelope.hpp"
#include "runtime/cache/fields.hpp"

namespace tilejit::cache {
namespace {

constexpr Format entry_format{"tilejit\n", 1, "a cache entry"};
constexpr Format winner_format{"tiletun\n", 1, "a tuning result"};

template <class Content>
Content decode(const Format& format, const Digest& key, std::string_view bytes) {
  Reader read(unwrap(format, bytes));
  Digest stored_key{};
  read(stored_key);
  if (stored_key != key) fail("it holds another kernel");
  return read_intact<Content>(read, [](const Content& content) { validate(content); });
}

}  // namespace

Digest key_of(const KeyParts& parts) {
  const auto& [name, program, variant, target, options, compiler] = parts;
  return digest_of(Writer()(name, program, variant, target, options, compiler).bytes());
}

Digest digest_of_code(const Artifact& artifact) {
  // A TMA reduce takes its dtype from the tensor map, so kernels for f16 and bf16 may have one cubin and one plan.
  std::vector<DType> dtypes;
  for (const auto* specs : {&artifact.signature.parameters, &artifact.signature.workspaces}) {
    for (const ParameterSpec& spec : *specs) dtypes.push_back(spec.dtype);
  }
  return digest_of(Writer()(artifact.cubin, artifact.kernels, dtypes).bytes());
}

std::string encode_entry(const Digest& key, const Artifact& artifact) {
  return wrap(entry_format, Writer()(key, artifact).bytes());
}

Artifact decode_entry(const Digest& key, std::string_view bytes) { return decode<Artifact>(entry_format, key, bytes); }

Digest key_of(const TuningKeyParts& parts) {
  const auto& [reference, program, gpu, target] = parts;
  return digest_of(Writer()(reference, program, gpu, target).bytes());
}

Digest digest_of_views(const Winner& winner) { return digest_of(Writer()(winner.variant, winner.extents).bytes()); }

Digest digest_of_candidates(std::span<const StoredCandidate> candidates, double tolerance) {
  return digest_of(Writer()(candidates, std::bit_cast<std::uint64_t>(tolerance)).bytes());
}

std::string encode_winner(const Digest& key, const Winner& winner) {
  return wrap(winner_format, Writer()(key, winner).bytes());
}

Winner decode_winner(const Digest& key, std::string_view bytes) { return decode<Winner>(winner_format, key, bytes); }

void validate(const StoredParameter& parameter) {
  using Kind = detail::Parameter::Kind;
  if (parameter.kind > Kind::text || !is_known(parameter.type) ||
      (parameter.kind == Kind::dtype && parameter.bits >= dtype_count)) {
    fail("a parameter has an unknown type");
  }
}

void validate(const Winner& winner) {
  for (const StoredParameter& parameter : winner.parameters) validate(parameter);
}

StoredCandidate store(std::span<const detail::Parameter> values) {
  StoredCandidate stored;
  for (const auto& [kind, type, bits, text] : values) stored.push_back({kind, type, bits, std::string(text)});
  return stored;
}

std::vector<detail::Parameter> borrow(std::span<const StoredParameter> stored) {
  std::vector<detail::Parameter> values;
  for (const auto& [kind, type, bits, text] : stored) values.push_back({kind, type, bits, text});
  return values;
}

}  // namespace tilejit::cache
