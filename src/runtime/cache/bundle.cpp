#include "runtime/cache/bundle.hpp"

#include <algorithm>
#include <sstream>

#include "base/log.hpp"
#include "runtime/artifact/validate.hpp"
#include "runtime/cache/envelope.hpp"
#include "runtime/cache/fields.hpp"
#include "runtime/cache/files.hpp"
#include "target/target.hpp"

namespace tilejit::cache {

// The rules in fields.hpp hold for these too.

template <>
struct Fields<BundledCode> {
  static auto of(auto& value) {
    auto& [variant, artifact] = value;
    return std::tie(variant, artifact);
  }
};

template <>
struct Fields<BundledFunction> {
  static auto of(auto& value) {
    auto& [parameters, trace, codes, winners] = value;
    return std::tie(parameters, trace, codes, winners);
  }
};

template <>
struct Fields<BundledParameter> {
  static auto of(auto& parameter) {
    auto& [name, defaults, trait, like, value_names, flag, buckets, limit] = parameter;
    return std::tie(name, defaults, trait, like, value_names, flag, buckets, limit);
  }
};

template <>
struct Fields<BundledKernel> {
  static auto of(auto& value) {
    auto& [name, parameters, functions, interface, revision] = value;
    return std::tie(name, parameters, functions, interface, revision);
  }
};

template <>
struct Fields<BundleContents> {
  static auto of(auto& value) {
    auto& [release, manifest, kernels] = value;
    return std::tie(release, manifest, kernels);
  }
};

namespace {

constexpr Format bundle_format{"tilebun\n", 1, "a bundle"};

/// Reads only the first bytes, since it may be huge. A bundle that has been cut, even to nothing, isn't one.
bool is_another_kind_of_file(const std::string& path) {
  return !bundle_format.magic.starts_with(read_file(path, bundle_format.magic.size()).value_or(""));
}

/// ptxas reports how long it took, which no two runs share.
std::string without_timings(const std::string& log) {
  std::string kept;
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    if (line.find("Compile time = ") == std::string::npos) kept += lines.eof() ? line : line + '\n';
  }
  return kept;
}

/// Leaves out the types, so that an `int` that becomes a `long` still finds its function.
Digest key_of_call(std::string_view kernel, const StoredCandidate& parameters) {
  Writer key;
  key(kernel);
  for (const StoredParameter& parameter : parameters) key(parameter.bits, parameter.text);
  return digest_of(key.bytes());
}

bool have_same_types(const BundledFunction& a, const BundledFunction& b) {
  const auto type_of = [](const StoredParameter& parameter) { return std::pair(parameter.kind, parameter.type); };
  return std::ranges::equal(a.parameters, b.parameters, {}, type_of, type_of);
}

void validate_function(const BundledFunction& function) {
  if (function.codes.empty()) fail("a function has no code");
  for (const StoredParameter& parameter : function.parameters) validate(parameter);
  for (const Winner& winner : function.winners) validate(winner);
  const Signature& first = function.codes.front().artifact.signature;
  for (const auto& [variant, artifact] : function.codes) {
    validate(artifact);
    parse_target(artifact.target);
    if (variant.size() != first.parameters.size() + first.workspaces.size() ||
        Writer()(artifact.signature).bytes() != Writer()(first).bytes()) {
      fail("a function's code doesn't take its arguments");
    }
  }
}

void validate_kernel(const BundledKernel& kernel) {
  if (kernel.functions.empty()) fail("a kernel has no function");
  for (const BundledParameter& parameter : kernel.parameters) {
    if (parameter.trait > BundledParameter::Trait::shared_bytes) fail("a parameter has an unknown trait");
    if (parameter.limit > ContextLimit::cluster) fail("a parameter has an unknown limit");
    for (const StoredParameter& value : parameter.defaults) validate(value);
  }
  for (const BundledFunction& function : kernel.functions) {
    const bool named = kernel.parameters.empty() || kernel.parameters.size() == function.parameters.size();
    if (!named || !have_same_types(function, kernel.functions.front())) fail("a function has the wrong parameters");
    validate_function(function);
  }
}

/// Keeps `items` sorted, with one for each key.
template <class T, class Key>
void merge(std::vector<T>& items, std::vector<T>& more, Key key) {
  for (T& item : more) {
    const auto place = std::ranges::lower_bound(items, key(item), {}, key);
    if (place == items.end() || key(*place) != key(item)) items.insert(place, std::move(item));
  }
}

}  // namespace

std::string_view release() { return TILEJIT_RELEASE; }

std::string encode_bundle(const BundleContents& contents) { return wrap(bundle_format, Writer()(contents).bytes()); }

BundleContents decode_bundle(std::string_view bytes) {
  return read_intact<BundleContents>(Reader(unwrap(bundle_format, bytes)), [](const BundleContents& contents) {
    std::ranges::for_each(contents.kernels, validate_kernel);
  });
}

Bundle Bundle::read(const std::string& path) {
  std::optional<std::string> bytes;
  try {
    if (is_another_kind_of_file(path)) fail("it doesn't begin as a bundle does");
    bytes = read_file(path);
    if (!bytes) fail("it is missing");
    return {path, decode_bundle(*bytes)};
  } catch (const LaterFormat& error) {
    fail("can't use the bundle '{}': {}. Upgrade tilejit, or make another bundle with this release.", path,
         error.what());
  } catch (const Error& error) {
    if (!bytes) fail("can't read the bundle '{}': {}.", path, error.what());
    fail("can't use the bundle '{}': {}. Copy it again, or make it anew with tilejit warm.", path, error.what());
  }
}

std::optional<Bundle> Bundle::read_replaced(const std::string& path) {
  std::optional<std::string> bytes;
  try {
    if (is_another_kind_of_file(path)) fail("that file is not a bundle");
    bytes = read_file(path);
    if (bytes && !bytes->empty()) return Bundle(path, decode_bundle(*bytes));
  } catch (const Error& error) {
    if (!bytes || dynamic_cast<const LaterFormat*>(&error) != nullptr) {
      fail("can't replace '{}' with a bundle: {}. Choose another name.", path, error.what());
    }
    log(LogLevel::warning,
        fmt::format("{} is damaged ({}), so none of its tuning results is kept.", path, error.what()));
  }
  return std::nullopt;
}

Bundle::Bundle(std::string path, BundleContents contents) : path_(std::move(path)), contents_(std::move(contents)) {
  for (const BundledKernel& kernel : contents_.kernels) {
    for (const BundledFunction& function : kernel.functions) {
      functions_.emplace(key_of_call(kernel.name, function.parameters), &function);
      for (const BundledCode& code : function.codes) codes_[function.trace].push_back(&code);
    }
  }
}

const BundledKernel* Bundle::kernel(std::string_view name) const {
  const auto found = std::ranges::find(contents_.kernels, name, &BundledKernel::name);
  return found != contents_.kernels.end() ? &*found : nullptr;
}

const BundledFunction* Bundle::function(std::string_view kernel, const StoredCandidate& parameters) const {
  const auto found = functions_.find(key_of_call(kernel, parameters));
  return found != functions_.end() ? found->second : nullptr;
}

std::span<const BundledCode* const> Bundle::codes(const Digest& trace) const {
  const auto found = codes_.find(trace);
  if (found == codes_.end()) return {};
  return found->second;
}

void BundleBuilder::add(BundledKernel kernel, BundledFunction function) {
  const std::string name = kernel.name;
  auto& functions = kernels_.try_emplace(name, Kernel{std::move(kernel)}).first->second.functions;
  const Digest key = key_of_call(name, function.parameters);
  const auto known = functions.find(key);
  if ((known != functions.end() && known->second.trace != function.trace) ||
      (!functions.empty() && !have_same_types(functions.begin()->second, function))) {
    fail("two different kernels are called '{}'; a bundle needs a name for each.", name);
  }
  BundledFunction& kept =
      functions.try_emplace(key, BundledFunction{function.parameters, function.trace}).first->second;
  for (BundledCode& code : function.codes) code.artifact.log = without_timings(code.artifact.log);
  merge(kept.codes, function.codes,
        [](const BundledCode& code) { return Writer()(code.artifact.target, code.variant).bytes(); });
  merge(kept.winners, function.winners, [](const Winner& winner) {
    return std::tuple(winner.gpu, winner.target, winner.extents, digest_of_views(winner));
  });
}

std::span<const Winner> BundleBuilder::winners(const std::string& kernel, const StoredCandidate& parameters) const {
  const auto named = kernels_.find(kernel);
  if (named == kernels_.end()) return {};
  const auto function = named->second.functions.find(key_of_call(kernel, parameters));
  if (function == named->second.functions.end()) return {};
  return function->second.winners;
}

void BundleBuilder::write(const std::string& path, std::string manifest) const {
  BundleContents contents{std::string(release()), std::move(manifest)};
  for (const auto& [name, kernel] : kernels_) {
    contents.kernels.push_back(kernel.described);
    for (const auto& [key, function] : kernel.functions) contents.kernels.back().functions.push_back(function);
  }
  try {
    if (is_another_kind_of_file(path)) fail("that file is not a bundle; remove it, or choose another name");
    replace_file(path, encode_bundle(contents));
  } catch (const Error& error) {
    fail("can't write the bundle '{}': {}.", path, error.what());
  }
}

}  // namespace tilejit::cache
