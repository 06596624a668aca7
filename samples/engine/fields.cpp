#include "fields.hpp"

#include <fstream>

namespace engine {

Json parse_json(std::string_view text, const std::string& where) {
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    fail("{} isn't valid JSON: {}", where, error.what());
  }
}

Json read_json(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file) fail("can't read {}.", path.string());
  return parse_json(std::string(std::istreambuf_iterator<char>(file), {}), path.string());
}

Fields::Fields(Json object, std::string where) : object_(std::move(object)), where_(std::move(where)) {
  if (!object_.is_object()) fail("{} must be a JSON object.", where_);
}

int Fields::count(const std::string& name, int usual) {
  const int value = usual > 0 ? get(name, usual) : get<int>(name);
  if (value <= 0) refuse(name, "positive");
  return value;
}

void Fields::require(const std::string& name, const Json& value) {
  if (get(name, value) != value) refuse(name, value.dump() + " for this engine");
}

void Fields::refuse_rest() const {
  for (const auto& [name, value] : object_.items()) {
    if (read_.contains(name) || value.is_null() || value == false || name.starts_with('_')) continue;
    fail("{} sets {}, which this engine doesn't support. Remove it if it has no effect.", where_, name);
  }
}

void Fields::refuse(const std::string& name, std::string_view rule) const {
  fail("{}: {} is {:.200}, but it must be {}.", where_, name, object_.value(name, Json()).dump(), rule);
}

}  // namespace engine
