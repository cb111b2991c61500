<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core"
      xmlns:sbml="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="two_compartment_zero_order" name="Two compartments, zero-order absorption"
         timeUnits="hour" substanceUnits="mg" extentUnits="mg" volumeUnits="L">
    <notes>
      <body xmlns="http://www.w3.org/1999/xhtml">
        <p class="description">
          Drug is cleared from a central compartment, which exchanges with a peripheral one. Each
          oral or other extravascular dose enters the central compartment at a constant rate for
          the absorption duration. A dose with a rate or duration of its own keeps that, as an
          infusion. Bioavailability is 1, so clearances and volumes are apparent ones (CL/F, V/F).
        </p>
        <p class="reference">
          Gibaldi M, Perrier D (1982). Pharmacokinetics, 2nd edition. Marcel Dekker, New York.
        </p>
      </body>
    </notes>
    <annotation>
      <library xmlns="urn:chi-pk:library" route="central.drug_amount" outputs="central.drug_concentration"/>
      <model xmlns="urn:chi-pk:sbml:1">
        <state id="drug" key="central.drug_amount"/>
        <state id="drug_peripheral" key="peripheral.drug_amount"/>
        <derived id="[drug_peripheral]" key="peripheral.drug_concentration"/>
        <modifier id="dose_duration" state="drug" kind="zero_order"/>
      </model>
    </annotation>
    <listOfUnitDefinitions>
      <unitDefinition id="L" name="L">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="hour" name="h">
        <listOfUnits>
          <unit kind="second" exponent="1" scale="0" multiplier="3600"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mg" name="mg">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="-3" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="L_per_hour" name="L/h">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="0" multiplier="1"/>
          <unit kind="second" exponent="-1" scale="0" multiplier="3600"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mg_per_L" name="mg/L">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="-3" multiplier="1"/>
          <unit kind="litre" exponent="-1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
    </listOfUnitDefinitions>
    <listOfCompartments>
      <compartment id="central" name="Central volume" size="30" units="L" spatialDimensions="3" constant="true"/>
      <compartment id="peripheral" name="Volume of the peripheral compartment" size="60" units="L" spatialDimensions="3" constant="true"/>
    </listOfCompartments>
    <listOfSpecies>
      <species id="drug" name="Drug in the central compartment" compartment="central"
               substanceUnits="mg" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="drug_peripheral" name="Drug in the peripheral compartment" compartment="peripheral"
               substanceUnits="mg" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
    </listOfSpecies>
    <listOfParameters>
      <parameter id="absorption_duration" name="Duration of absorption" value="2" units="hour" constant="true"/>
      <parameter id="dose_duration" name="Duration of each dose into the central compartment" units="hour" constant="false"/>
      <parameter id="clearance" name="Elimination clearance" value="3" units="L_per_hour" constant="true"/>
      <parameter id="distribution_clearance" name="Clearance between the central and the peripheral compartment" value="5" units="L_per_hour" constant="true"/>
    </listOfParameters>
    <listOfInitialAssignments>
      <initialAssignment symbol="drug">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <cn sbml:units="mg_per_L">0</cn>
        </math>
      </initialAssignment>
      <initialAssignment symbol="drug_peripheral">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <cn sbml:units="mg_per_L">0</cn>
        </math>
      </initialAssignment>
    </listOfInitialAssignments>
    <listOfRules>
      <assignmentRule variable="dose_duration">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci>absorption_duration</ci>
        </math>
      </assignmentRule>
    </listOfRules>
    <listOfReactions>
      <reaction id="elimination" reversible="false">
        <listOfReactants>
          <speciesReference species="drug" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>clearance</ci><ci>drug</ci></apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="distribution" reversible="true">
        <listOfReactants>
          <speciesReference species="drug" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="drug_peripheral" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/>
              <ci>distribution_clearance</ci>
              <apply><minus/><ci>drug</ci><ci>drug_peripheral</ci></apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
    </listOfReactions>
  </model>
</sbml>
