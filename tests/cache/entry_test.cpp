#include "runtime/cache/entry.hpp"

#include <set>

#include "cache/sample_artifact.hpp"
#include "runtime/cache/fields.hpp"
#include "runtime/cache/winner.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

constexpr cache::Digest entry_key{1, 2};

TEST_CASE("an entry gives back its artifact") {
  const Artifact stored = sample_artifact();
  const std::string bytes = cache::encode_entry(entry_key, stored);
  const Artifact read = cache::decode_entry(entry_key, bytes);
  CHECK(read.cubin == stored.cubin);
  CHECK(read.kernels.at(0).tensor_maps == stored.kernels[0].tensor_maps);
  CHECK(read.signature.workspaces.at(1).shape.at(1).steps.at(0).operand == -64);
  CHECK(cache::encode_entry(entry_key, read) == bytes);
}

TEST_CASE("a winner's file is laid out as documented") {
  using Kind = detail::Parameter::Kind;
  const auto words = [](auto... values) { return cache::Writer()(static_cast<std::uint64_t>(values)...).bytes(); };
  const auto file_with = [&](char kind, char version = 1) {
    const std::string body = words(1, 2) + char{8} + words(4) + "k(8)" + words(3) + "GPU" + words(5) + "sm_80" +
                             words(1) + std::string{4, 8, 0, 1, '\xff'} + words(1, 300, 3, 4, 1) +
                             std::string{4, kind, 10} + words(64, 0, 5, 6);
    const auto [high, low] = cache::digest_of(body);
    return "tiletun\n" + std::string{version, 0, 0, 0} + words(high, low) + body;
  };
  const cache::Winner winner{
      "k(8)", "GPU", "sm_80", {{.alignment = 8}}, {300}, {3, 4}, {{Kind::number, DType::i32, 64}}, {5, 6}};
  const std::string bytes = file_with(0);
  CHECK(cache::encode_winner(entry_key, winner) == bytes);
  CHECK(cache::encode_winner(entry_key, cache::decode_winner(entry_key, bytes)) == bytes);
  CHECK_THROWS_WITH(cache::decode_winner(entry_key, file_with(3)), contains("unknown type"));
  CHECK_THROWS_WITH(cache::decode_winner(entry_key, file_with(0, 2)), contains("a later release"));
  CHECK_THROWS_WITH(cache::decode_winner({2, 1}, bytes), contains("another kernel"));
  for (std::size_t size = 0; size < bytes.size(); ++size)
    CHECK_THROWS(cache::decode_winner(entry_key, bytes.substr(0, size)));
}

TEST_CASE("every cut and every flipped bit of an entry is caught") {
  const std::string bytes = cache::encode_entry(entry_key, sample_artifact());
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    CHECK_THROWS_AS(cache::decode_entry(entry_key, bytes.substr(0, size)), Error);
  }
  for (std::size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    std::string damaged = bytes;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << bit % 8));
    CHECK_THROWS_AS(cache::decode_entry(entry_key, damaged), Error);
  }
  CHECK_THROWS_AS(cache::decode_entry(entry_key, bytes + 'x'), Error);
  CHECK_THROWS_WITH(cache::decode_entry({1, 3}, bytes), contains("another kernel"));
}

TEST_CASE("a record that lacks its last members has their defaults, and one with more is from a later release") {
  const Artifact stored = sample_artifact();
  const std::string bytes = cache::Writer()(stored.kernels[0]).bytes();
  KernelPlan plan;
  cache::Reader(char{7} + bytes.substr(1))(plan);
  CHECK(std::tuple(plan.threads, plan.cluster, plan.early_start) == std::tuple(384, 1, false));
  CHECK_THROWS_AS(cache::Reader(char{99} + bytes.substr(1))(plan), cache::LaterFormat);
}

TEST_CASE("every dtype can be a stored parameter") {
  for (int dtype = 0; dtype < dtype_count; ++dtype) {
    const cache::Winner winner{.parameters = {{detail::Parameter::Kind::dtype, DType::u8, static_cast<Bits>(dtype)}}};
    CHECK(cache::decode_winner(entry_key, cache::encode_winner(entry_key, winner)).parameters[0].bits ==
          static_cast<Bits>(dtype));
  }
}

TEST_CASE("a huge count ends with the bytes") {
  std::vector<std::string> strings;
  CHECK_THROWS_WITH(cache::Reader(std::string(8, '\xff') + std::string(64, '\0'))(strings), contains("too soon"));
}

TEST_CASE("each part of a key counts") {
  const Variant plain(1), shifted{{.alignment = 8}}, wide{{.wide = true}}, same{{.same_as = 0}};
  const std::vector<std::string> options{"-a"}, split{"-", "a"};
  const std::vector<cache::KeyParts> parts{
      {"k", "p", plain, "sm_80", options},   {"j", "p", plain, "sm_80", options},
      {"k", "q", plain, "sm_80", options},   {"kp", "", plain, "sm_80", options},
      {"k", "p", shifted, "sm_80", options}, {"k", "p", wide, "sm_80", options},
      {"k", "p", same, "sm_80", options},    {"k", "p", plain, "sm_90a", options},
      {"k", "p", plain, "sm_80", split},     {"k", "p", plain, "sm_80", options, "another compiler"}};
  std::set<cache::Digest> keys;
  for (const cache::KeyParts& each : parts) keys.insert(cache::key_of(each));
  CHECK(keys.size() == parts.size());
  CHECK(cache::compiler_fingerprint().size() == 64);
}

}  // namespace
}  // namespace tilejit::test
