version: 1
name: Confirm
nodes:
  order:
    type: TextInput
    inputs:
      text: order 3
  confirm:
    type: confirm_order
edges:
- [order.text, confirm.text]
