agent: lost_update:planted
state: lost_update:cart_of
cases:
  - id: fills-the-cart
    turns:
      - say: Add tea to my cart.
        script: [{call: {tool: price, args: {item: tea}}}, Tea is in your cart.]
      - say: And a bag of rice.
        script: [{call: {tool: price, args: {item: rice}}}, Rice is in your cart.]
    expect:
      - state: {equals: {tea: 4.5, rice: 12.75}}
