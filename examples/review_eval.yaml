# Which of two prompts sorts reviews better? It needs no API key:
#   ferrule eval examples/review_eval.yaml
# The reviews are model-written and model-labelled.
name: Review sentiment

compare:
  question:
    prompt: "Is this review positive or negative? {{review}}"
  one-word:
    prompt: |
      Review: {{review}}

      Is this review positive or negative? Answer with that one word.

checks:
  - equals: "{{label}}"

cases:
  - {label: positive, review: Works perfectly and came a day early.}
  - {label: positive, review: My children love it.}
  - {label: positive, review: The battery lasts all week.}
  - {label: positive, review: I had my doubts but it is excellent.}
  - {label: positive, review: Not a single problem in two years.}
  - {label: positive, review: Worth every penny.}
  - {label: negative, review: It broke on the second day.}
  - {label: negative, review: Nobody answers my emails.}
  - {label: negative, review: It looks lovely but it leaks.}
  - {label: negative, review: Great if you enjoy waiting a month.}
  - {label: negative, review: Too loud to use at night.}
  - {label: negative, review: I sent it back.}
