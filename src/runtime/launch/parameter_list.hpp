#pragma once
#include <functional>
#include <span>
#include <string>
#include <tilejit/jit.hpp>
#include <vector>

namespace tilejit::cache {
struct BundledKernel;
}  // namespace tilejit::cache

namespace tilejit::detail {

/// The name, types and parameter names of a kernel function: turns what a caller gives into what the function takes.
class ParameterList {
 public:
  ParameterList(std::string kernel, std::vector<Parameter> types, std::vector<ParameterDeclaration> declarations,
                KernelInterface interface = {});

  static const ParameterList& of(const Jit& jit);

  // Out of a bundle, and into one.
  static ParameterList of(const cache::BundledKernel& kernel);
  /// Without functions.
  cache::BundledKernel bundled() const;

  const std::string& kernel() const { return kernel_; }
  KernelInterface interface() const { return {interface_, revision_}; }
  const std::vector<std::string>& names() const { return names_; }
  const std::vector<Parameter>& types() const { return types_; }

  /// A list may end before last parameters that have one default, or follow the GPU. `convert` gives those an H100's
  /// traits.
  bool takes_list_of(std::size_t count) const;

  /// Gives each value in its parameter's type. Throws, naming the parameter, for one that doesn't fit.
  std::vector<Parameter> convert(std::span<const Parameter> values) const;

  /// One value's bits in its parameter's type.
  std::uint64_t bits_of(std::size_t index, const Parameter& value) const;

  /// Puts named values in order, and fills in the defaults.
  std::vector<ParameterValue> arrange(std::span<const NamedParameter> values, const GpuTraits& gpu) const;

  /// Visits every list that the named values stand for, `arrange`'s first, for as long as `visit` returns true.
  using Visit = std::function<bool(const std::vector<ParameterValue>&)>;
  void cover(std::span<const NamedParameter> values, const GpuTraits& gpu, const Visit& visit) const;

  /// `value_text`, or the value's name if it has one.
  std::string text_of(std::size_t index, const Parameter& value) const;

  /// For people: "gemm(M=128, form=batched)". The values needn't fit their parameters, in type or in count.
  std::string describe(std::span<const Parameter> values) const;
  /// `describe` without the values that are their parameters' defaults or the GPU's traits.
  std::string describe_briefly(std::span<const ParameterValue> values) const;
  /// `describe` with enumerators as numbers, so that naming them doesn't change what a tuning result is stored under.
  /// Then the names that the call had before last parameters were added, if it leaves those at their defaults.
  std::vector<std::string> stored_names(std::span<const Parameter> values) const;

  // These four are for parameters that have names.
  /// For people: "required", "bf16", "each of 0, 64".
  std::string default_text(std::size_t index) const;
  bool follows_gpu(std::size_t index) const { return declarations_[index].trait_ != nullptr; }
  /// A value of its own, or an earlier parameter's.
  bool has_one_default(std::size_t index) const {
    return declarations_[index].defaults_.size() == 1 || !declarations_[index].like_.empty();
  }
  ContextLimit limit(std::size_t index) const { return declarations_[index].limit_; }
  const std::vector<std::string>& value_names(std::size_t index) const { return declarations_[index].value_names_; }

 private:
  struct Covering;
  bool cover_rest(Covering& covering) const;
  std::vector<ParameterValue> choices(const Covering& covering) const;
  std::size_t index_of(const std::string& name) const;
  Parameter only_default(std::size_t index, std::span<const Parameter> earlier) const;
  void check_defaults(std::size_t index) const;
  std::string name_list() const;
  /// "gemm(M=128, f16)". Leaves out the values that have no text.
  std::string call_text(std::span<const std::string> values) const;

  std::string kernel_;
  std::string interface_;
  int revision_;
  std::vector<Parameter> types_;
  std::vector<ParameterDeclaration> declarations_;
  std::vector<std::string> names_;
};

/// They borrow the values' text.
std::vector<Parameter> to_parameters(std::span<const ParameterValue> values);

/// "128", "f16", or text in quotes.
std::string value_text(const Parameter& value);

}  // namespace tilejit::detail
