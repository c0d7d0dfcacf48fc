import js from "@eslint/js";

export default [
  js.configs.recommended,
  // Names are TypeScript's to check: a page's files are joined into one script.
  { rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": "error" } },
  {
    files: ["src/pages/*.js"],
    languageOptions: { sourceType: "script" },
    rules: {
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Users' text must stay text.",
        })),
      ],
    },
  },
];
