# Does describing the teams route tickets better than naming them?
#   ferrule eval examples/ticket_eval.yaml
# The tickets and their labels are model-written.
name: Ticket routing

output_schema:
  type: object
  properties:
    team: {enum: [billing, shipping, account]}
  required: [team]

compare:
  bare:
    prompt: "Which team should get this ticket? {{ticket}}"
  described:
    prompt: |
      billing handles charges, invoices and refunds.
      shipping handles parcels, deliveries and addresses.
      account handles signing in, passwords and profiles.

      Ticket: {{ticket}}

      Which team should get this ticket?

checks:
  - equals: "{{team}}"

cases:
  - {team: billing, ticket: I was charged twice for one order.}
  - {team: billing, ticket: Please send the invoice for March.}
  - {team: billing, ticket: When will I get my money back?}
  - {team: billing, ticket: The discount code was not taken off the total.}
  - {team: billing, ticket: My card was declined at the checkout.}
  - {team: billing, ticket: Why did the monthly price go up?}
  - {team: shipping, ticket: My parcel has not moved for a week.}
  - {team: shipping, ticket: The box arrived crushed.}
  - {team: shipping, ticket: Can you deliver to my office instead?}
  - {team: shipping, ticket: The courier left it with a neighbour.}
  - {team: shipping, ticket: The tracking number does not work.}
  - {team: shipping, ticket: Only two of the three boxes came.}
  - {team: account, ticket: I forgot my password.}
  - {team: account, ticket: How do I change my profile picture?}
  - {team: account, ticket: The sign-in code never reaches my phone.}
  - {team: account, ticket: Someone else logged in as me.}
  - {team: account, ticket: Please delete all my personal data.}
  - {team: account, ticket: I want to use another email to sign in.}
