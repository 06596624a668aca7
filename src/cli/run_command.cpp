#include <tilejit/tilejit.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <tilejit/command.hpp>
#include <tilejit/runtime.hpp>

#include "base/error.hpp"
#include "base/unicode.hpp"
#include "cli/command.hpp"
#include "cli/sizes.hpp"
#include "cli/spelling.hpp"

namespace tilejit::cli {
namespace {

constexpr int usage_status = 2;

std::vector<Command> all_commands() {
  return {
      warm_command(), cache_command(), list_command(), source_command(), explain_command(), layout_command(),
  };
}

struct CommonSettings {
  std::vector<std::string> plugins;
  bool no_library = false;
  std::string cache_dir;
  std::string cache_limit;
};

std::vector<Option> common_options(CommonSettings& settings) {
  return {{"--plugin", &settings.plugins, "Load a shared library that defines tilejit_register_kernels", "FILE"},
          {"--no-library", &settings.no_library, "Leave out tilejit's own kernels, whose names yours may then take"},
          {"--cache-dir", &settings.cache_dir, "The cache, instead of TILEJIT_CACHE_DIR or ~/.cache/tilejit", "DIR"},
          {"--cache-limit", &settings.cache_limit, "The most that the cache may hold, instead of 1GiB", "SIZE"}};
}

void apply_common(const CommonSettings& settings, void (*register_library)()) {
  RuntimeOptions options = Runtime::global().options();
  if (!settings.cache_dir.empty()) options.cache_dir = settings.cache_dir;
  if (!settings.cache_limit.empty()) options.cache_limit = read_size("--cache-limit", settings.cache_limit);
  // The shell may still have the variables that a workload was recorded or served with.
  options.bundle = options.record = "";
  options.sealed = false;
  Runtime::global().configure(std::move(options));

  for (const std::string& plugin : settings.plugins) {
    // A bare name means the file here if there is one; the loader alone would only search its own path.
    const std::string path =
        plugin.find('/') == std::string::npos && std::filesystem::exists(plugin) ? "./" + plugin : plugin;
    if (tilejit_load_plugin(path.c_str()) != TILEJIT_OK) fail("{}", tilejit_last_error());
  }
  try {
    if (!settings.no_library) register_library();
  } catch (const Error& error) {
    fail("{} Or pass --no-library.", error.what());
  }
}

void add_option(CLI::App& app, const Option& option) {
  const auto add = [&]<class T>(T* value) {
    if constexpr (std::same_as<T, bool>) {
      app.add_flag(option.name, *value, option.help);
    } else {
      CLI::Option* added = app.add_option(option.name, *value, option.help);
      added->type_name(option.value_name)->required(option.required);
      if (*value != T{}) added->capture_default_str();
      if (option.name.starts_with('-')) added->allow_extra_args(false);
      if (!option.may_be_empty)
        added->check([](const std::string& word) { return word.empty() ? "the value is empty." : ""; });
    }
  };
  std::visit(add, option.value);
}

void describe(CLI::App& app, const Command& command) {
  const char* const common = "Also takes --plugin, --no-library and --cache-dir; see 'tilejit --help'.\n\n";
  app.footer((app.get_parent() != nullptr ? common : "") + command.details);
  for (const Option& option : command.options) add_option(app, option);
  if (!command.subcommands.empty()) app.require_subcommand(1);
  for (const Command& subcommand : command.subcommands) {
    describe(*app.add_subcommand(subcommand.name, subcommand.summary), subcommand);
  }
}

/// The innermost command that the line names, and its parser.
std::pair<const Command*, const CLI::App*> chosen(const Command& command, const CLI::App& app) {
  for (const Command& subcommand : command.subcommands) {
    const CLI::App& parser = *app.get_subcommand(subcommand.name);
    if (parser.count() > 0) return chosen(subcommand, parser);
  }
  return {&command, &app};
}

/// Where a subcommand is missing or misspelt, CLI11 says only that one is required.
int explain_missing_subcommand(const Command& command, const CLI::App& app, const CLI::App& root) {
  const std::vector<std::string> rest = root.remaining(true);
  if (rest.empty()) {
    fmt::print(stderr, "{}", app.help(&app == &root ? "" : root.get_name()));
    return usage_status;
  }
  std::vector<std::string> names;
  for (const Command& subcommand : command.subcommands) names.push_back(subcommand.name);
  fmt::print(stderr, "tilejit: {}\n", unknown("subcommand", rest.front(), names));
  return usage_status;
}

int parse_and_run(int argc, const char* const* argv, void (*register_library)()) {
  CommonSettings settings;
  Command root{.details = "The options above may also follow the subcommand. 'tilejit SUBCOMMAND --help' says more.",
               .options = common_options(settings),
               .subcommands = all_commands()};
  CLI::App app("Compiles, inspects and ships tilejit kernels. Needs no GPU and no driver.", "tilejit");
  app.fallthrough();
  app.failure_message([](const CLI::App* parser, const CLI::Error& error) {
    return terminal_text(CLI::FailureMessage::simple(parser, error));
  });
  app.set_version_flag("--version", "tilejit " TILEJIT_VERSION);
  describe(app, root);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    const auto [command, parser] = chosen(root, app);
    const bool incomplete = !command->run && dynamic_cast<const CLI::RequiredError*>(&error) != nullptr;
    if (incomplete) return explain_missing_subcommand(*command, *parser, app);
    return app.exit(error) == 0 ? EXIT_SUCCESS : usage_status;
  }
  apply_common(settings, register_library);
  const int status = chosen(root, app).first->run();
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) fail("can't write to standard output.");
  return status;
}

}  // namespace
}  // namespace tilejit::cli

int tilejit::detail::run_command(int argc, const char* const* argv, void (*register_library)()) {
  try {
    return cli::parse_and_run(argc, argv, register_library);
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "tilejit: %s\n", terminal_text(error.what()).c_str());
    return EXIT_FAILURE;
  }
}
