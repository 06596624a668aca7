#include "cli/manifest/manifest.hpp"

#include <algorithm>
#include <limits>

#include "base/error.hpp"
#include "cli/manifest/text_file.hpp"
#include "cli/spelling.hpp"
#include "cli/values.hpp"
#include "runtime/cache/manifest_text.hpp"

namespace tilejit::cli {

using detail::ParameterList;

/// A parameter that the manifest gives.
struct Manifest::Axis {
  std::size_t index;
  std::vector<Choice> values;
};

namespace {

std::string too_many() {
  return fmt::format("this takes the manifest past its limit of {} entries.", max_manifest_entries);
}

/// The value of each parameter that "params" gives, with the parameter's number.
std::vector<std::pair<std::size_t, Place>> given_parameters(const Place& kernel, const ParameterList& parameters) {
  const std::optional<Place> params = kernel.find("params");
  const std::size_t count = params ? (*params)->items.size() : 0, needed = parameters.types().size();
  const bool by_position = params && (*params)->kind == Json::Kind::list;
  if (params && !by_position && (*params)->kind != Json::Kind::object) params->reject_kind("an object");
  if (by_position ? !parameters.takes_list_of(count) : parameters.names().size() != needed) {
    params.value_or(kernel).reject(
        fmt::format("{} takes a list of {} values{}.", parameters.kernel(), needed,
                    parameters.names().empty() ? ", since its parameters have no names" : ", or an object"));
  }
  std::vector<std::pair<std::size_t, Place>> given;
  for (std::size_t i = 0; i < count; ++i) {
    const Place value = params->at(i);
    const auto by_name = [&] { return index_of("parameter", value->key, parameters.names()); };
    given.emplace_back(by_position ? i : value.blamed_for(by_name), value);
  }
  std::ranges::sort(given, {}, &std::pair<std::size_t, Place>::first);
  return given;
}

std::vector<std::optional<std::string>> read_variants(const Place& kernel) {
  const std::optional<Place> place = kernel.find("variant");
  if (!place) return {std::nullopt};
  std::vector<std::optional<std::string>> variants;
  for (const Place& item : place->one_or_more()) {
    variants.push_back(item.is_null() ? std::nullopt : std::optional(item.read(folded)));
  }
  return variants;
}

void check_version(const Place& document) {
  const std::optional<Place> place = document.find("version");
  if (!place) return;
  const std::int64_t version = place->read([](std::string_view text) { return read_integer(text, 1, 1 << 30); });
  if (version <= manifest_version) return;
  place->reject(fmt::format("this is version {}, but this tilejit reads up to version {}.", version, manifest_version));
}

}  // namespace

std::string Entry::label() const {
  return fmt::format("{} for {}{}", ParameterList::of(jit).describe_briefly(values), target,
                     variant ? ", variant " + in_quotes(*variant) : "");
}

void Manifest::add_file(const std::string& path) {
  add(read_bytes(path, max_manifest_bytes), path == "-" ? "standard input" : path);
}

void Manifest::add(std::string_view bytes, const std::string& file) {
  std::string text;
  try {
    text = decode_text(bytes);
  } catch (const Error& error) {
    fail("{}: {}", file, error.what());
  }
  const std::vector<Json> documents = parse_json(text, file);
  if (documents.empty()) fail("{}: there is no manifest in it.", file);
  for (const Json& json : documents) {
    for (const Place& document : Place(json, file).one_or_more()) add_document(document);
  }
  text_ += text.ends_with('\n') ? text : text + '\n';
}

void Manifest::add_document(const Place& document) {
  if (document->kind == Json::Kind::object) check_version(document);  // A later one may well have other keys.
  document.expect_keys({"version", "targets", "gpu", "kernels"});
  const std::vector<Machine> machines = read_machines(document.find("targets"), document.find("gpu"));
  for (const Place& kernel : document.member("kernels").one_or_more()) add_kernel(kernel, machines);
}

void Manifest::add_kernel(const Place& kernel, const std::vector<Machine>& machines) {
  kernel.expect_keys({"name", "params", "variant"});
  const Jit jit = kernel.member("name").read(read_kernel);
  const ParameterList& parameters = ParameterList::of(jit);
  const auto variants = read_variants(kernel);

  // Counted first, so that a huge product is refused before any of it is made.
  std::size_t count = machines.size() * variants.size();
  std::vector<Axis> axes;
  for (const auto& [index, place] : given_parameters(kernel, parameters)) {
    axes.push_back({index, read_values(place, parameters, index, room() / count)});
    count *= axes.back().values.size();
    if (count > room()) place.reject(too_many());
  }
  for (const Machine& machine : machines) {
    const auto capability = machine.serves && machine.gpu ? std::optional(machine.gpu->capability) : std::nullopt;
    for (const auto& variant : variants)
      add_combinations(kernel, axes, machine, {jit, {}, machine.target, variant, kernel.text(), capability});
  }
}

void Manifest::add_combinations(const Place& kernel, const std::vector<Axis>& axes, const Machine& machine,
                                Entry entry) {
  const ParameterList& parameters = ParameterList::of(entry.jit);
  for (std::size_t i = 0; i < parameters.names().size() && !machine.gpu; ++i) {
    const auto axis = std::ranges::find(axes, i, &Axis::index);
    if (!parameters.follows_gpu(i) || (axis != axes.end() && std::ranges::all_of(axis->values, [](const Choice& value) {
                                         return value.has_value();
                                       }))) {
      continue;
    }
    kernel.reject(fmt::format("{} depends on the GPU, and {} has no usual one; add the key 'gpu'.", parameters.kernel(),
                              machine.target));
  }
  const auto add_complete = [&](const std::vector<ParameterValue>& values) {
    entry.values = values;
    add_entry(entry);
    return true;
  };
  const auto add_choice = [&](const std::vector<std::size_t>& choice) {
    std::vector<ParameterValue> values;
    std::vector<NamedParameter> named;
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const Choice& value = axes[i].values[choice[i]];
      if (!value) continue;
      values.push_back(*value);
      if (!parameters.names().empty()) named.push_back({parameters.names()[axes[i].index], *value});
    }
    if (parameters.names().empty()) {
      add_complete(values);
      return;
    }
    parameters.cover(named, machine.gpu.value_or(GpuTraits{}), add_complete);
  };

  std::vector<std::size_t> choice(axes.size());
  for (bool more = true; more;) {
    kernel.blamed_for([&] { add_choice(choice); });
    more = false;
    for (std::size_t i = axes.size(); i-- > 0 && !more;) {
      choice[i] = (choice[i] + 1) % axes[i].values.size();
      more = choice[i] != 0;
    }
  }
}

void Manifest::add_entry(const Entry& entry) {
  std::size_t weight = 1;
  const ParameterList& parameters = ParameterList::of(entry.jit);
  std::string identity = fmt::format("{}\n{}\n{}\n", parameters.kernel(), entry.target, entry.variant.value_or("\n"));
  for (std::size_t i = 0; i < entry.values.size(); ++i) {
    const detail::Parameter value = detail::to_parameter(entry.values[i]);
    const bool is_text = parameters.types()[i].kind == detail::Parameter::Kind::text;
    identity += std::to_string(is_text ? cache::hash_of(value.text) : parameters.bits_of(i, value)) + ',';
    weight += value.text.size() / (cache::max_manifest_text + 1);
  }
  if (room() < weight) fail("{}", too_many());
  expanded_ += weight;
  const auto [place, is_new] = seen_.try_emplace(cache::digest_of(identity), entries_.size());
  if (is_new) entries_.push_back(entry);
  const auto room_of = [](std::optional<int> capability) {
    return capability ? best_target(*capability).shared_bytes : std::numeric_limits<int>::max();
  };
  std::optional<int>& tightest = entries_[place->second].capability;
  tightest = std::ranges::min(tightest, entry.capability, {}, room_of);
}

}  // namespace tilejit::cli
