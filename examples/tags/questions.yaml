card: {type: noul, instructions: "Is this message about a card?"}
pin: {type: noul, instructions: "Is this message about a PIN?"}
new: {type: noul, instructions: "Does the customer want a new one of something?"}
lost: {type: noul, instructions: "Has the customer lost or forgotten something?"}
