#include "proto/secrets.h"

#include <gtest/gtest.h>

#include <random>

namespace vramtrace {
namespace {

using Command = std::vector<std::string>;

// Made up at run time, so that no scanner takes this file for a leak.
std::string made_up(size_t length, std::string_view alphabet) {
  std::mt19937 random(length);
  std::string text;
  while (text.size() < length) text += alphabet[random() % alphabet.size()];
  return text;
}

// In a form, % stands for a short password, ^ for a long key, and ~ for a hexadecimal one.
std::string filled(std::string_view form, bool is_masked) {
  std::string text;
  for (const char byte : form) {
    if (byte != '%' && byte != '^' && byte != '~') {
      text += byte;
    } else if (is_masked) {
      text += "***";
    } else if (byte == '^') {
      text += made_up(40, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789");
    } else {
      text += byte == '%' ? made_up(7, "abcdefgh") : made_up(40, "0123456789abcdef");
    }
  }
  return text;
}

Command filled(Command command, bool is_masked) {
  for (std::string& word : command) word = filled(word, is_masked);
  return command;
}

TEST(Secrets, AreMaskedInCommands) {
  const std::vector<Command> forms = {
      {"--token", "%", "--lr", "1"},
      {"--token", "%", "train.py"},
      {"--api-keys", "%", "%", "--lr", "1"},
      {"--github-pat", "%"},
      {"--hf_token_write", "%"},
      {"--hf_token_write=%"},
      {"--openaiApiKey", "%"},
      {"--tracker_key", "~"},
      {"wandb", "login", "~"},
      {"curl", "-u", "%:%"},
      {"env", "WANDB_API_KEY=%", "python"},
      {"logger.auth_token=%"},
      {"+db.password=%"},
      {"bash", "-c", "train --hub_token % --lr 1"},
      {"bash", "-c", "train --api-keys % % && ls"},
      {"bash", "-c", "export HF_TOKEN=%; train"},
      {"--data=s3://%@host/a@b"},
      {"--mirrors=https://%@one/a,https://%@two/b"},
      {"https://bucket.s3.amazonaws.com/a?X-Amz-Credential=%&X-Amz-Date=1&X-Amz-Signature=%"},
      {"https://account.blob.core.windows.net/a?sv=2024&sig=%&sp=r"},
      {"https://host/a?access_token=%&page=2"},
      {"--notify", "https://hooks.slack.com/%"},
      {"--notify=https://discord.com/api/webhooks/%"},
      {"-H", "Authorization: Bearer %"},
      {"-H", "Authorization: Token %"},
      {"-H", "X-Api-Key: %"},
      {R"({"password": "%", "lr": 1})"},
      {"^"},
  };
  for (Command form : forms) {
    const Command masked = mask_secrets(filled(form, false));
    if (form[0] == "curl") form.back() = "%";
    EXPECT_EQ(masked, filled(form, true));
    EXPECT_EQ(mask_secrets(masked), masked);
  }
}

TEST(Secrets, AreMaskedWhole) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"--db-password=% %", "--db-password=%"},
      {"db.password=% %", "db.password=%"},
      {"train --password '% %' --lr 1", "train --password '%' --lr 1"},
      {"postgres://me:%/%@host:5432/db", "postgres://%@host:5432/db"},
      {"https://hooks.slack.com/services/T1/B2/%", "https://hooks.slack.com/%"},
      {"--session=eyJ%%.eyJ%%.%-%", "--session=%"},
      {"login('hf_%%%%')", "login('%')"},
  };
  for (const auto& [form, masked] : cases)
    EXPECT_EQ(mask_secrets({filled(form, false)}), Command{filled(masked, true)});
}

TEST(Secrets, AreMaskedInCode) {
  for (const char* form : {
           R"x(model = AutoModel.from_pretrained("gpt2", token="^").cuda())x",
           R"x(main("^"))x",
           R"x(wandb.login(key="~"))x",
           R"x(login("~"))x",
           R"x(os.environ["WANDB_API_KEY"] = "%"; train())x",
           R"x(os.environ.setdefault('HF_TOKEN', '%'))x",
           R"x(run(password='%', name="a"))x",
           R"x(def main(api_key: Optional[str] = "%"):)x",
           R"x(parser.add_argument("--password", type=str, default="%", help="yours"))x",
           R"x(api_key = args.api_key or os.getenv("API_KEY", "%"))x",
           R"x(connect(password="""%""", api_key=SecretStr("%")))x",
           R"x(get(url, auth=("%", "%")); HTTPBasicAuth("%", "%"); print("done"))x",
           R"x(user, password = "%", "%")x",
           R"x(train()  # password: %)x",
           R"x(get(url, headers={"Authorization": "Bearer %"}))x",
           R"x(os.system("upload --token % --all"))x",
           R"x(load("https://%@host/weights?sig=%"))x",
       }) {
    const std::string masked = mask_secrets_in_code(filled(form, false));
    EXPECT_EQ(masked, filled(form, true));
    EXPECT_EQ(mask_secrets_in_code(masked), masked);
  }
}

TEST(Secrets, OrdinaryArgumentsStay) {
  const Command command = {"--tokenizer",
                           "gpt2",
                           "--max-tokens=5",
                           "--use_auth_token",
                           "--lr=3",
                           "",
                           "--hf_model_name_or_path",
                           "https://host/a@b",
                           "hf_model_name_or_path=x",
                           "--sort_key",
                           "length",
                           "--eos_token",
                           "<|end|>",
                           "--pad_token_id",
                           "0",
                           "--monitor_key",
                           "val_top1",
                           "--token-file",
                           "a.txt",
                           "--use_auth_token",
                           "True",
                           "git+https://github.com/a/b@main",
                           "http://host:8080/a@b",
                           "--revision",
                           filled("~", false),
                           "python",
                           "-u",
                           "train.py",
                           "Qwen2VLForConditionalGenerationWithValueHead",
                           "hf_llama3_tokenizer_name"};
  EXPECT_EQ(mask_secrets(command), command);
}

TEST(Secrets, OrdinaryCodeStays) {
  for (const char* line : {
           "key = self.k_proj(hidden)",
           R"x(rows.sort(key="length"); log(key='loss', token="[PAD]"))x",
           R"x(model = load(name, token=os.environ["HF_TOKEN"]))x",
           R"x(client = Client(api_key=args.api_key, password=None))x",
           R"x(headers = {"Authorization": f"Bearer {token}"})x",
           R"x(print(f"tokens: {count}, key={key}"))x",
           R"x(cache["past_key_values"] = out["keys"])x",
           R"x(if password == "": pass)x",
           R"x(if not password: print("none"))x",
           R"x(key, value = rearrange(key, "b n d -> b d n"), cache.get("value"))x",
           R"x(cudaMalloc(&keys, tokens * sizeof(float));)x",
       }) {
    EXPECT_EQ(mask_secrets_in_code(line), line);
  }
}

}  // namespace
}  // namespace vramtrace
