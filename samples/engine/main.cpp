// Lesson 14: an inference engine. It reads requests as lines of JSON, and writes a line for each token; see README.md.
#include <CLI/CLI.hpp>
#include <iostream>

#include "engine.hpp"

namespace engine {
namespace {

using Seconds = std::chrono::duration<double>;

Request read_request(const std::string& line, const std::string& where) {
  Fields given(parse_json(line, where), where);
  const auto real = [&](const char* name, double usual) { return static_cast<float>(given.get(name, usual)); };
  const bool has_filter = given.has("top_k") || given.has("top_p") || given.has("min_p");
  Request request{.prompt = given.get<std::vector<int>>("prompt"),
                  .max_new_tokens = given.count("max_new_tokens"),
                  .sampling = {real("temperature", has_filter ? 1 : 0), given.get("top_k", 0), real("top_p", 1),
                               real("min_p", 0), real("repetition_penalty", 1), given.get<std::int64_t>("seed", 0)},
                  .wants_logits = given.get("logits", false)};
  given.refuse_rest();
  return request;
}

std::vector<Request> read_requests(const Config& config, const Limits& limits) {
  std::vector<Request> requests;
  for (std::string line; std::getline(std::cin, line);) {
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    requests.push_back(read_request(line, fmt::format("request {}", requests.size())));
    requests.back().check(config, limits);
  }
  return requests;
}

tilejit::Device open_device(const std::string& name) {
  if (!name.empty()) return tilejit::Device::open(name);
  try {
    return tilejit::Device::open("cuda:0");
  } catch (const tilejit::Error& error) {
    fmt::print(stderr, "No GPU can be used, so this will take seconds or more for each token: {}\n", error.what());
    return tilejit::Device::open("interpreter");
  }
}

void generate(Engine& engine, const Steps& steps, std::size_t requests) {
  struct Timing {
    int tokens = 0;
    Seconds first{};
  };
  std::vector<Timing> timings(requests);
  const auto start = std::chrono::steady_clock::now() - steps.setup_time();
  while (engine.is_busy()) {
    engine.advance([&](const Generated& generated) {
      const Seconds now = std::chrono::steady_clock::now() - steps.setup_time() - start;
      Timing& timing = timings[generated.request];
      if (timing.tokens++ == 0) timing.first = now;
      Json line{{"request", generated.request}, {"token", generated.token}};
      if (!generated.logits.empty()) line["logits"] = generated.logits;
      if (generated.end != Generated::End::not_yet) {
        line["end"] = generated.end == Generated::End::stop_token ? "stop_token" : "length";
        line["first_token_seconds"] = timing.first.count();
        if (timing.tokens > 1) line["tokens_per_second"] = (timing.tokens - 1) / (now - timing.first).count();
      }
      std::cout << line << '\n' << std::flush;
    });
  }
}

int run(int argc, char** argv) {
  std::filesystem::path folder;
  std::string device_name;
  Limits limits;
  int burst = 0;
  bool prepares_all = false;
  CLI::App app("Generates tokens from a Hugging Face checkpoint, for the requests on standard input.");
  app.option_defaults()->always_capture_default()->take_last();
  app.add_option("MODEL", folder, "A folder with config.json and safetensors")
      ->required()
      ->check(CLI::ExistingDirectory);
  app.add_option("--device", device_name, "By default cuda:0, or else the interpreter");
  app.add_option("--batch", limits.batch, "The sequences that run at one time")->check(CLI::Range(1, 1024));
  app.add_option("--context", limits.context, "The most tokens of a sequence, if the model allows them")
      ->check(CLI::Range(2, 1 << 20));
  app.add_option("--cache-tokens", limits.cache_tokens, "The KV cache's size; 0 is the batch times the context")
      ->check(CLI::Range(0, 1 << 30));
  app.add_option("--step-tokens", limits.step_tokens, "Prompts are taken in chunks of so many")
      ->check(CLI::Range(1, 1 << 16));
  app.add_option("--burst", burst, "Decode steps between looks at their tokens; 0 is 8, or 1 on a CPU")
      ->check(CLI::Range(0, longest_burst));
  app.add_flag("--prepare-all", prepares_all, "Make every step's graph at the start, as a recording needs");
  CLI11_PARSE(app, argc, argv);

  const Config config = Config::read(folder);
  limits.context = std::min(limits.context, config.longest_context);
  std::vector<Request> requests = read_requests(config, limits);
  const tilejit::Device device = open_device(device_name);
  fmt::print(stderr, "Running on {}\n", device.description());
  Steps steps(folder, config, limits, device);
  fmt::print(stderr, "The weights are loaded\n");
  if (prepares_all) steps.prepare_all();
  Engine engine(steps, config, limits, burst > 0 ? burst : device.is_gpu() ? longest_burst : 1);
  for (Request& request : requests) engine.add(std::move(request));
  generate(engine, steps, requests.size());
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace engine

int main(int argc, char** argv) {
  try {
    return engine::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "\nengine: " << error.what() << '\n';
    return EXIT_FAILURE;
  }
}
