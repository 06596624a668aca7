#include "cli/manifest/manifest.hpp"

#include <fmt/format.h>

#include <fstream>
#include <random>

#include "cli/manifest/text_file.hpp"
#include "support/temporary_folder.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using Lines = std::vector<std::string>;

const std::string kept_file = TILEJIT_KEPT_MANIFEST;

/// Each entry's values and target.
Lines entries_of(std::string_view bytes) {
  static const Jit sample("sample", [](int, DType, int, float, bool, const std::string&, int) {},
                          {"N",
                           {"dtype", DType::bf16},
                           ParameterDeclaration("mode", 0).with_names({"slow", "fast"}),
                           {"eps", 0.5},
                           {"flag", false},
                           {"tag", "x"},
                           {"sms", &GpuTraits::sm_count}});
  static const Jit unnamed("unnamed", [](std::uint64_t, DType) {});
  register_kernel(sample);
  register_kernel(unnamed);

  cli::Manifest manifest;
  manifest.add(bytes, "m.json");
  Lines lines;
  for (const cli::Entry& entry : manifest.entries()) {
    std::string& line = lines.emplace_back();
    for (const ParameterValue& value : entry.values) line += detail::value_text(detail::to_parameter(value)) + ' ';
    line += entry.target + (entry.variant ? '/' + *entry.variant : "");
  }
  return lines;
}

std::string with_params(std::string_view params, std::string_view rest = "") {
  return fmt::format(R"({{{}"kernels": [{{"name": "sample", "params": {{{}}}}}]}})", rest, params);
}

template <class Unit>
std::string bytes_of(std::basic_string_view<Unit> text, bool big_endian) {
  std::string bytes;
  for (const Unit unit : text) {
    for (std::size_t i = 0; i < sizeof unit; ++i)
      bytes += static_cast<char>(unit >> 8 * (big_endian ? sizeof unit - 1 - i : i));
  }
  return bytes;
}

TEST_CASE("the kept manifest of version 1 has the same entries") {
  CHECK(entries_of(cli::read_bytes(kept_file, 4096)) ==
        Lines{R"(7 f16 0 0.5 false "x" 114 sm_90a)", R"(8 f16 0 0.5 false "x" 114 sm_90a)",
              R"(16 f16 0 0.5 false "x" 114 sm_90a)", R"(7 f16 0 0.5 false "x" 50 sm_80)",
              R"(8 f16 0 0.5 false "x" 50 sm_80)", R"(16 f16 0 0.5 false "x" 50 sm_80)",
              R"(1 bf16 1 0.25 false "é" 142 sm_89)", R"(4 bf16 1 0.25 false "é" 142 sm_89)",
              R"(1 bf16 0 0.5 true "x" 142 sm_89/)", R"(1 bf16 0 0.5 true "x" 142 sm_89/2)", "768 bf16 sm_90a/16"});
}

TEST_CASE("lists multiply, and repeats count once") {
  CHECK(entries_of(with_params(R"("flag": [false, true], "N": [1, 2, 2.0])") + with_params(R"("N": 1, "eps": 0.5)")) ==
        Lines{R"(1 bf16 0 0.5 false "x" 132 sm_90a)", R"(1 bf16 0 0.5 true "x" 132 sm_90a)",
              R"(2 bf16 0 0.5 false "x" 132 sm_90a)", R"(2 bf16 0 0.5 true "x" 132 sm_90a)"});
  CHECK(entries_of(with_params(R"("N": 1)", R"("gpu": "NVIDIA A100-SXM4-80GB", )")) ==
        Lines{R"(1 bf16 0 0.5 false "x" 108 sm_80)"});
}

TEST_CASE("null stands for the default") {
  const Lines plain = entries_of(with_params(R"("N": 1)"));
  CHECK(entries_of(with_params(R"("N": 1, "eps": null, "sms": null)", R"("gpu": null, "targets": null, )")) == plain);
  CHECK(entries_of(R"({"kernels": {"name": "sample", "params": [1, null, null, null, null, null, null],
                                   "variant": null}})") == plain);
  CHECK(entries_of(with_params(R"("N": 1, "eps": [null, 2])")) ==
        Lines{plain.at(0), R"(1 bf16 0 2 false "x" 132 sm_90a)"});
}

TEST_CASE("a GPU is known by the names that people and nvidia-smi give it") {
  const std::pair<const char*, const char*> cases[] = {{"h100", "132 sm_90a"},
                                                       {"NVIDIA H100 80GB HBM3", "132 sm_90a"},
                                                       {"H100 SXM5", "132 sm_90a"},
                                                       {"H100-PCIE-80GB", "114 sm_90a"},
                                                       {"h100pcie", "114 sm_90a"},
                                                       {"NVIDIA GH200 480GB", "132 sm_90a"},
                                                       {"NVIDIA GH200 144G HBM3e", "132 sm_90a"},
                                                       {"NVIDIA H20-3e", "78 sm_90a"},
                                                       {"NVIDIA H200 NVL", "132 sm_90a"},
                                                       {"NVIDIA A100 80GB PCIe", "108 sm_80"},
                                                       {"A100-SXM4-40GB", "108 sm_80"},
                                                       {"a10", "72 sm_86"},
                                                       {"rtx4090", "128 sm_89"},
                                                       {"4090", "128 sm_89"}};
  for (const auto& [name, traits] : cases) {
    CHECK(entries_of(with_params(R"("N": 1)", fmt::format(R"("gpu": "{}",)", name))) ==
          Lines{fmt::format(R"(1 bf16 0 0.5 false "x" {})", traits)});
  }
  for (const char* name : {"", "NVIDIA", "H100 80GB HBM3 MIG 1g.10gb", "RTX 3090 Ti", "L40"}) {
    CHECK_THROWS_WITH(entries_of(with_params(R"("N": 1)", fmt::format(R"("gpu": "{}",)", name))),
                      contains("unknown GPU"));
  }
}

TEST_CASE("values arrive exactly") {
  const Lines lines = entries_of(with_params(R"("N": 1, "eps": [9.999999747378752e-06, 1e-5, -0, 0, "-inf", 1e-45])"));
  CHECK(lines == Lines{R"(1 bf16 0 1e-05 false "x" 132 sm_90a)", R"(1 bf16 0 -0 false "x" 132 sm_90a)",
                       R"(1 bf16 0 0 false "x" 132 sm_90a)", R"(1 bf16 0 -inf false "x" 132 sm_90a)",
                       R"(1 bf16 0 1e-45 false "x" 132 sm_90a)"});
  CHECK(entries_of(R"({"kernels": {"name": "unnamed", "params": [18446744073709551615, "i8"]}})") ==
        Lines{"18446744073709551615 i8 sm_90a"});
  CHECK(entries_of(with_params(R"("N": 1, "tag": "a//b,]#\" /*")")) ==
        Lines{R"(1 bf16 0 0.5 false "a//b,]#" /*" 132 sm_90a)"});
}

TEST_CASE("files as people save them give the same entries") {
  const Lines expected{R"(4096 bf16 1 0.5 true "é😀" 132 sm_90a)"};
  const std::string plain = with_params(R"("N": 4096, "mode": 1, "flag": true, "tag": "é😀")");
  const std::u16string_view utf16 =
      u"\ufeff{\"kernels\":\r\n{\"name\": \"sample\", \"params\": [4096, \"bf16\", 1, 0.5, 1, \"é😀\", 132]}}";
  const std::u32string_view utf32 =
      U"\ufeff{\"kernels\":\r\n{\"name\": \"sample\", \"params\": [4096, \"bf16\", 1, 0.5, 1, \"é😀\", 132]}}";
  Lines files{
      plain,
      "\xef\xbb\xbf" + plain + "\r\n\x1a",
      "// one\r# two\r\n/* caf\xe9\n */\xc2\xa0" + plain + "// end",
      '[' + plain + ",]",
      plain + "\n\xef\xbb\xbf" + plain,
      with_params(R"("N": 4096.0, "mode": "FAST", "flag": "True", "tag": "\u00e9\ud83d\ude00", "dtype": "BF16",)",
                  R"("targets": "SM_90A",)"),
      with_params(R"("N": " 4096", "mode": "1", "flag": 1, "tag": "é😀", "dtype": "bfloat16")",
                  R"("version": "1.0", "gpu": "h100-sxm",)"),
      with_params(
          R"("N": ["4.096e3", /* last */ ], "mode": 1.0, "flag": true, "tag": "é😀", "dtype": "torch.bfloat16")")};
  for (const bool big_endian : {false, true}) {
    for (const int skipped : {0, 1})
      files.insert(files.end(),
                   {bytes_of(utf16.substr(skipped), big_endian), bytes_of(utf32.substr(skipped), big_endian)});
  }
  for (const std::string& file : files) {
    CAPTURE(file);
    CHECK(entries_of(file) == expected);
  }
}

TEST_CASE("a mistake is reported with its place and the nearest valid name") {
  const std::pair<std::string, const char*> cases[] = {
      {"{\n\"kernels\": [\n{\"name\": \"smaple\"}]}",
       "m.json:3: kernels[0].name: unknown kernel 'smaple'; the nearest is 'sample'."},
      {"/*\n*/{\r\n\"kernel\": 1\n}", "m.json:3: kernel: unknown key 'kernel'; the nearest is 'kernels'."},
      {with_params(R"("n": 1)"), "m.json:1: kernels[0].params.n: unknown parameter 'n'; the nearest is 'N'."},
      {with_params(R"("Q": 1)"), "unknown parameter 'Q'. Valid: "},
      {with_params(R"("N": 1, "dtype": ["f16", "bf61"])"),
       "params.dtype[1]: unknown dtype 'bf61'; the nearest is 'bf16'."},
      {with_params(R"("N": 1, "mode": "fats")"), "unknown value 'fats'; the nearest is 'fast'."},
      {with_params(R"("N": 1)", R"("targets": ["sm_90b"],)"),
       "targets[0]: unknown target 'sm_90b'; the nearest is 'sm_90a'. Valid: sm_90a, sm_90, sm_90+tma,"},
      {with_params(R"("N": 1)", R"("gpu": "H100 PCI",)"), "gpu: unknown GPU 'H100 PCI'; the nearest is 'H100 PCIe'."},
      {with_params(R"("N": 1)", R"("gpu": "L4", "targets": "sm_90a",)"), "runs none of the targets; add sm_89."},
      {with_params(R"("N": 1)", R"("targets": "sm_87",)"), "add the key 'gpu'"},
      {with_params(R"("N": 1)", R"("version": 2, "new": 1,)"), "this is version 2"},
      {with_params(""), "kernels[0]: sample: parameter N is missing."},
      {with_params(R"("N": 1, "N": 2)"), "the key 'N' is given twice"},
      {with_params(R"("N": 4.5)"), "params.N: '4.5' is not an integer"},
      {with_params(R"("N": "4,096")"), "'4,096' is not an integer"},
      {with_params(R"("N": true)"), "'true' is not an integer"},
      {with_params(R"("N": 2147483648)"), "doesn't fit in i32"},
      {with_params(R"("N": 1, "eps": 1e39)"), "not a number that f32 can hold"},
      {with_params(R"("N": 1, "flag": 2)"), "neither true nor false"},
      {with_params(R"("N": null)"), "expected a single value, but found null"},
      {with_params(R"("N": 1, "tag": {"hex": "e9f"})"), "tag.hex: expected pairs of hexadecimal digits"},
      {with_params(R"("N": 1, "sms": [1, null])", R"("targets": "sm_87",)"), "add the key 'gpu'"},
      {with_params(R"("N": [[1]])"), "N[0]: expected a single value, but found a list"},
      {with_params(R"("N": [])"), "the list is empty"},
      {with_params(R"("N": [,])"), "isn't JSON"},
      {with_params(R"("N": {"from": 2, "to": 1})"), "the range is empty"},
      {with_params(R"("N": {"from": 1, "to": 2, "step": 0})"), "N.step: 0 is not from 1"},
      {with_params(R"("N": {"from": 0, "to": 2, "factor": 2})"), "N.from: 0 is not from 1"},
      {with_params(R"("N": {"from": 1, "too": 2})"), "the nearest is 'to'"},
      {R"({"kernels": [{"name": "unnamed", "params": {"N": 1}}]})", "takes a list of 2 values"},
      {with_params(R"("N": 1)") + "\n{\"kernels\": [", "m.json:2: this isn't JSON"},
      {with_params(R"("N": 1)") + "/* open", "isn't JSON"},
      {"\xff\xfe{", "m.json: it looks like UTF-16"},
      {"// nothing\n", "there is no manifest"},
      {"7", "expected an object"},
  };
  for (const auto& [text, message] : cases) CHECK_THROWS_WITH(entries_of(text), contains(message));
}

TEST_CASE("a manifest past a limit is refused before it is expanded") {
  const std::string thousand = R"({"from": 1, "to": 1000})";
  CHECK_THROWS_WITH(entries_of(with_params(R"("N": {"from": 0, "to": 9223372036854775807})")),
                    contains("limit of 50000 entries"));
  CHECK_THROWS_WITH(entries_of(with_params(fmt::format(R"("N": {0}, "eps": {0}, "sms": {0})", thousand))),
                    contains("params.eps: this takes"));
  CHECK_THROWS_WITH(entries_of(with_params(R"("N": 1)") + with_params(R"("N": {"from": 1, "to": 50000})")),
                    contains("limit of 50000"));
  CHECK_THROWS_WITH(entries_of(std::string(100'000, '[')), contains("more than 16 deep"));
  CHECK_THROWS_WITH(entries_of('"' + std::string(3000, 'x') + '"'), contains("longer than 2048 bytes"));
  const std::string piece = '"' + std::string(2048, 'a') + "\",";
  CHECK_THROWS_WITH(
      entries_of(with_params(fmt::format(R"("N": {{"from": 1, "to": 30000}}, "tag": {{"hex": [{0}{0}{0}]}})", piece))),
      contains("limit of 50000"));
  std::string many = "[";
  for (std::size_t i = 0; i < cli::max_json_values; ++i) many += "0,";
  CHECK_THROWS_WITH(entries_of(many), contains("more than 1000000 values"));

  const TemporaryFolder folder;
  const std::string large = folder.path() / "large.json";
  std::ofstream(large).close();
  std::filesystem::resize_file(large, cli::max_manifest_bytes + 1);
  CHECK_THROWS_WITH(cli::Manifest().add_file(large), contains("larger than the limit of 16 MiB"));
  CHECK_THROWS_WITH(cli::Manifest().add_file(folder.path()), contains("can't read"));
}

TEST_CASE("a mutated manifest is read or refused with its file's name") {
  const std::string original = cli::read_bytes(kept_file, 4096);
  const Lines pieces{"[",
                     "]",
                     "{",
                     "}",
                     ",",
                     ":",
                     "\"",
                     "\\",
                     "/*",
                     "//",
                     "-",
                     "0",
                     "1e999",
                     "null",
                     "true",
                     "\xff\xfe",
                     "\xef\xbb\xbf",
                     std::string(1, '\0'),
                     "9223372036854775807",
                     R"({"from": 1, "to": 9})",
                     "[]",
                     "{}"};
  int accepted = 0, refused = 0;
  for (unsigned seed = 0; seed < 5000; ++seed) {
    std::mt19937 random(seed);
    std::string text =
        seed % 8 != 0 ? original : bytes_of<char16_t>(std::u16string(original.begin(), original.end()), false);
    for (auto edits = random() % 3 + 1; edits > 0 && !text.empty(); --edits) {
      const std::size_t at = random() % text.size(), length = random() % 12;
      switch (random() % 5) {
        case 0: text[at] = static_cast<char>(text[at] ^ 1 << random() % 8); break;
        case 1: text.erase(at, length); break;
        case 2: text.replace(at, length % 3, pieces[random() % pieces.size()]); break;
        case 3: text.insert(at, text.substr(random() % text.size(), 4 * length)); break;
        default: text.resize(at);
      }
    }
    try {
      entries_of(text);
      ++accepted;
    } catch (const Error& error) {
      ++refused;
      if (!std::string_view(error.what()).starts_with("m.json:")) FAIL("seed " << seed << ": " << error.what());
    }
  }
  CHECK(accepted > 100);
  CHECK(refused > 100);
}

}  // namespace
}  // namespace tilejit::test
